"""Label tables under other names, in other formats and with other columns."""

import json

import openpyxl
import pytest

from faceparts.data.readers.folder.table import read_boxes
from faceparts.errors import UserError

FILES = [f"images/{n}.jpg" for n in range(6)]
PEOPLE = ["Zoë", "Zoë", "Bob", "Bob", "Cy", "Cy"]
ROWS = list(zip(FILES, PEOPLE, strict=True))


def format_table(header, rows=ROWS, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header.split(","), *rows])


def get_labels(listing, label="identity"):
    return [getattr(record, label) for record in sorted(listing.records, key=lambda r: r.file)]


@pytest.mark.parametrize(
    "tables",
    [
        {"labels.tsv": format_table("file,identity", separator="\t")},
        {"metadata.csv": format_table("file_name,identity")},
        {"Annotations.CSV": format_table("Image Path,Subject ID")},
        {"my study.csv": format_table("filename,person")},
        {"annotations/labels.csv": format_table("image,personId")},
        {"images/metadata.csv": format_table("file_name,name").replace("images/", "")},
        {"labels.csv": format_table("Bild,label")},
        {
            "labels.csv": format_table("image_id,celeb_id")
            .replace("images/", "")
            .replace(".jpg", "")
        },
        {"labels.csv": format_table("path,subject").replace("images/", "C:\\faces\\images\\")},
        {
            "labels.csv": format_table(
                "id,file,participant", [(n, *row) for n, row in enumerate(ROWS)]
            )
        },
        {"labels.csv": format_table("file,client_id")},
        {
            "labels.csv": format_table(
                "file,subject,camera_id", [(*row, n % 3) for n, row in enumerate(ROWS)]
            )
        },
        {"labels.txt": format_table("file,identity", separator=" ")},
        {"identity_list.txt": format_table("", separator="  ").lstrip()},
        {"attrs.txt": format_table("file,identity")},
        {"labels.json": json.dumps(dict(ROWS))},
        {"metadata.jsonl": "\n".join(json.dumps({"file_name": f, "person": p}) for f, p in ROWS)},
        {
            "labels.csv": format_table("file", [[f] for f in FILES]),
            "people.csv": format_table("file,subject"),
        },
        {
            "labels.csv": format_table("file,identity"),
            "old.csv": format_table("file,identity").replace("Cy", "Di"),
        },
    ],
    ids=lambda tables: " ".join(tables),
)
def test_identities_are_found(read_folder, tables):
    assert get_labels(read_folder(FILES, tables)) == PEOPLE


def test_a_workbook_with_a_title_and_a_worksheet_for_each_split(read_folder, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    for title, rows in (("Train", ROWS[:4]), ("Test", ROWS[4:])):
        worksheet = workbook.create_sheet(title)
        for row in (["Photo"], [], ["File", "Identity", "Yaw"], *([*row, 12.345] for row in rows)):
            worksheet.append(row)
    workbook.save(tmp_path / "labels.xlsx")
    listing = read_folder([*FILES, "~$labels.xlsx"])
    assert get_labels(listing) == PEOPLE
    assert get_labels(listing, "split") == ["train"] * 4 + ["test"] * 2
    assert get_labels(listing, "yaw") == [12.345] * 6


def build_split_table(name, train, test):
    return {
        "labels.csv": format_table(
            f"file,{name}", zip(FILES, [train] * 4 + [test] * 2, strict=True)
        )
    }


@pytest.mark.parametrize(
    "tables",
    [
        build_split_table("set", "Training", "Test"),
        build_split_table("partition", 0, 2),
        build_split_table("is_train", "TRUE", "FALSE"),
        {
            "train.csv": format_table("file,identity", ROWS[:4]),
            "test.csv": format_table("file,identity", ROWS[4:]),
        },
        {"splits/train.txt": "\n".join(FILES[:4]), "splits/test.txt": "\n".join(FILES[4:])},
    ],
)
def test_splits_are_found(read_folder, tables):
    assert get_labels(read_folder(FILES, tables), "split") == ["train"] * 4 + ["test"] * 2


@pytest.mark.parametrize(
    "tables",
    [
        {"labels.csv": format_table("file,id", zip(FILES, range(6), strict=True))},
        {"labels.csv": format_table("file,label", zip(FILES, ["yes", "no"] * 3, strict=True))},
        {"labels.txt": "cat\ndog\n", "metadata.json": '{"licence": "MIT"}', "scores.csv": "a,b\n"},
        {"train_log.txt": "saved x.png\nloss 1, 2\n", "other.csv": "file,identity\nx.png,a\n"},
        {"angles.csv": "file,yaw\nimages/1.jpg,30\n"},
    ],
)
def test_other_files_and_columns_are_not_people_and_hide_no_photo(read_folder, tables):
    assert get_labels(read_folder(FILES, tables)) == [None] * 6


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"labels.xls": "binary"}, "Save it as CSV"),
        ({"labels.xlsx": "damaged"}, "not a workbook"),
        ({"annotations.json": '{"images": [{"file_name": "0.jpg"}]}'}, "no header line"),
        (
            {
                "labels.csv": format_table(
                    "file,client_id,camera_id", [(*r, n % 3) for n, r in enumerate(ROWS)]
                )
            },
            "client_id and camera_id",
        ),
        (
            {"labels.csv": format_table("file,subject,person", [(*row, row[0]) for row in ROWS])},
            "subject and person",
        ),
        (
            {
                "labels.csv": format_table("file,name"),
                "labels.tsv": format_table("file,name").replace("Cy", "Di"),
            },
            "differ on the name of images/4.jpg",
        ),
        (
            {
                "labels.csv": format_table("file,note"),
                "people.csv": format_table("file,person", ROWS[1:]),
            },
            "no identity for images/0.jpg",
        ),
    ],
)
def test_unusable_labels_raise_an_error(read_folder, tables, message):
    with pytest.raises(UserError, match=message):
        read_folder(FILES, tables)


def test_unlisted_images_are_counted(read_folder):
    listing = read_folder(FILES, {"labels.csv": format_table("file,identity", ROWS[2:])})
    assert listing.skipped == {"not in the label table": 2}


def test_read_boxes(tmp_path):
    rows = [("a.jpg", 10, 20, 40, 60), ("a.jpg", 50, 20, 80, 60), ("b.jpg", "", "", "", "")]
    (tmp_path / "boxes.csv").write_text(format_table("image,x1,y1,x2,y2", rows))
    boxes = {("a.jpg", None): [(10, 20, 30, 40), (50, 20, 30, 40)], ("b.jpg", None): []}
    assert read_boxes(tmp_path / "boxes.csv") == boxes
