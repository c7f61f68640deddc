import csv
import io
import os

import numpy as np
import pytest
from hypothesis import given, strategies

from faceparts.data import readers
from faceparts.data.readers.layout import Selection
from faceparts.errors import UserError

HEADER = "file,identity,split,yaw,box_x,box_y,box_w,box_h"
CLEAN = f"{HEADER}\nsub/a.jpg,007,train,-12.5,1,2,30.25,40\nbé.png,7,test,,,,,\n"
EXPECTED = [
    ("sub/a.jpg", "007", "train", -12.5, (1, 2, 30.25, 40)),
    ("bé.png", "7", "test", None, None),
]


@pytest.fixture
def read_labels(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("sub/a.jpg", "bé.png"):
        (tmp_path / name).touch()

    def read_listing(text=None, encoding="utf-8"):
        if text is not None:
            (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return readers.read("folder", str(tmp_path), Selection("parts"))

    return read_listing


SAVED_FORMS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
    "quoted decimal commas": CLEAN.replace("-12.5", '"-12,5"').replace("30.25", '"30,25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "upper case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , ").replace("box_x", "Box X"),
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,\n\n"),
    "title": 'sep=,\n"Faces, 2024",,\n\n' + CLEAN,
    "windows paths": CLEAN.replace("sub/", ".\\sub\\"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "full-width digits": CLEAN.replace("007", "\uff10\uff107"),
    "repeated header": CLEAN + HEADER,
    "repeated row": CLEAN + "bé.png,7,test\n",
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_labels_as_spreadsheets_save_them(read_labels, form):
    records = read_labels(SAVED_FORMS[form]).records
    assert [(r.file, r.identity, r.split, r.yaw, r.box) for r in records] == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-12.5", "left", "line 2: yaw is 'left'"),
        ("-12.5", "500", "line 2: yaw is 500"),
        ("30.25", '"1,234"', "line 2: box_w is 1,234, which may be"),
        ("30.25", "30,25", "line 2: more cells"),
        ("30.25", "", "line 2: box_w is empty"),
        ("30.25", "0", "line 2: box_w and box_h"),
        ("test", "holdout", "line 3: split is 'holdout'"),
        ("bé.png", "c.png", "line 3: there is no file 'c.png'"),
        ("bé.png", "", "line 3: the file cell is empty"),
        (f"{HEADER}\n", "", "no header line"),
        ("split", "yaw", "yaw appears twice"),
        ("split", "x0", "landmarks need"),
        (",7,", ",,", "line 3: the identity is empty"),
        ("7,test,,,,,", "7\nbé.png,8", "line 4: bé.png has other labels on line 3"),
    ],
)
def test_parse_errors_name_the_line_and_cause(read_labels, old, new, message):
    with pytest.raises(UserError, match=message):
        read_labels(CLEAN.replace(old, new))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_the_encodings_that_excel_writes(read_labels, encoding):
    assert [record.file for record in read_labels(CLEAN, encoding).records] == [
        "sub/a.jpg",
        "bé.png",
    ]


@pytest.mark.parametrize("cell", ["1,200.5", "1.200,5", "1\xa0200,5", "\uff11200.5"])
def test_thousands_beside_a_decimal_mark(read_labels, cell):
    assert read_labels(CLEAN.replace("30.25", f'"{cell}"')).records[0].box.width == 1200.5


def test_utf8_is_never_taken_for_another_encoding(read_labels):
    assert read_labels("file,yaw\nsub/a.jpg,\N{MINUS SIGN}30\n").records[0].yaw == -30


@pytest.mark.parametrize(
    "names",
    [
        ("Ann", "ann"),
        ("Ann Lee", "Ann_Lee"),
        ("7", "7.0"),
        ("Ann", "Ann\0"),
        ("Ann", "\x1b[32mAnn\x1b[0m"),
        ("O'Neil", "O\u2019Neil"),
    ],
)
def test_one_person_spelled_two_ways_cannot_leak(read_labels, names):
    with pytest.raises(UserError, match="may be one person"):
        read_labels("file,identity\nsub/a.jpg,{}\nbé.png,{}\n".format(*names))


@pytest.mark.parametrize(("cell", "is_stated"), [("NaN", False), ("#N/A", False), ("Nan", True)])
def test_a_missing_value_marker_states_no_identity(read_labels, cell, is_stated):
    listing = read_labels(f"file,identity\nsub/a.jpg,Ann\nbé.png,{cell}\n")
    assert listing.identities_inferred != is_stated


@given(
    identity=strategies.text("07aB ,;\"'=é", min_size=1).map(str.strip).filter(bool),
    points=strategies.lists(strategies.integers(200, 999_999), min_size=10, max_size=10),
    separator=strategies.sampled_from(",;\t"),
)
def test_any_row_round_trips(read_labels, identity, points, separator):
    cells = [
        f"{value / 100:.2f}".replace(".", "," if separator == ";" else ".") for value in points
    ]
    text = io.StringIO()
    header = ["file", "identity", *(f"{axis}{n}" for n in range(5) for axis in "xy")]
    csv.writer(text, delimiter=separator).writerows([header, ["sub/a.jpg", identity, *cells]])
    (record,) = read_labels(text.getvalue()).records
    assert record.identity == identity
    np.testing.assert_allclose(record.landmarks.ravel(), np.array(points) / 100)


def test_pts_files_are_one_based(read_labels, tmp_path):
    (tmp_path / "sub/a.pts").write_text("version: 1\nn_points: 68\n{\n" + "11 21.5\n" * 68 + "}\n")
    unlabelled, labelled = read_labels().records
    assert unlabelled.landmarks is None
    assert (labelled.landmarks == [10, 20.5]).all()


@pytest.mark.parametrize("name", [" space.png", "back\\slash.png", os.fsdecode(b"caf\xe9.png")])
def test_unusual_file_names_resolve_as_our_tables_write_them(read_labels, tmp_path, name):
    (tmp_path / "sub" / name).touch()
    cell = name.encode(errors="backslashreplace").decode()
    assert [record.file for record in read_labels(f"file\n{cell}\n").records] == [f"sub/{name}"]
