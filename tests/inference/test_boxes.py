"""`predict --boxes`."""

import os
from pathlib import Path

import pytest

from tests.support import composite_faces, get_error_message, read_csv, render_portrait, run_command


@pytest.fixture
def photo():
    Path("in/sub").mkdir(parents=True)
    image = composite_faces((400, 200), (1, 96, (20, 30)), (4, 150, (200, 20)))
    image.save("in/sub/a.png")
    return image


def assert_table_round_trips(*inputs, options=()):
    """Checks that predictions.csv, passed as --boxes, reproduces every row and label image."""
    run_command("predict", *inputs, "--out=first", "--no-gallery", *options)
    run_command("predict", *inputs, "--out=second", "--no-gallery", "--boxes=first/predictions.csv")
    rows = read_csv("first/predictions.csv")
    assert {row["status"] for row in rows} == {"ok"}
    assert read_csv("second/predictions.csv") == [row | {"score": ""} for row in rows]
    for row in rows:
        assert Path("second", row["parts"]).read_bytes() == Path("first", row["parts"]).read_bytes()
    return rows


@pytest.mark.parametrize("cell", ["sub/a.png", "in/sub/a.png", r"sub\a.png", "A.PNG"])
def test_table_replaces_the_detector(photo, cell):
    photo.save("in/b.png")
    Path("boxes.csv").write_text(f"file;box_x;box_y;box_w;box_h\n{cell};35;38,0;66;84\n")
    run_command("predict", "in", "--out=out", "--boxes=boxes.csv", "--no-gallery")
    unlisted_row, row = read_csv("out/predictions.csv")
    assert (unlisted_row["status"], row["score"]) == ("no box", "")
    assert [float(row[f"box_{name}"]) for name in "xywh"] == [35, 38, 66, 84]


@pytest.mark.parametrize(
    ("row", "message"), [("c.png,1,1,50,50", "No row"), ("sub/a.png,900,1,50,50", "400 x 200")]
)
def test_table_that_does_not_match_the_inputs_is_rejected(photo, row, message):
    Path("boxes.csv").write_text(f"file,box_x,box_y,box_w,box_h\n{row}\n")
    assert message in get_error_message("predict", "in", "--out=out", "--boxes=boxes.csv")


def test_every_file_name_round_trips():
    names = ["a.png", " a.png", "\ta.png", "A.png", "b/c.png", "b\\c.png", " b/c.png", "=1.png"]
    names += [os.fsdecode(b"caf\xe9.png"), "caf\u00e9.png", "cafe\u0301.png", 'q"; r,.png']
    names += ["x\ny.png", "x\ry.png", "x\r\ny.png", "x\u2028y.png", "-x.png", "#x.png"]
    for index, name in enumerate(names):  # each has a box of its own size
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        render_portrait(1).image.resize((110 + index, 120)).save(Path("in", name))
    assert len(assert_table_round_trips("in", options=["--crop=none"])) == len(names)


def test_equal_names_from_several_directories_round_trip():
    for index, path in enumerate(map(Path, ["in/x/a.png", "x/a.png", "y/a.png"])):
        path.parent.mkdir(parents=True)
        render_portrait(1).image.resize((110 + index, 120)).save(path)
    rows = assert_table_round_trips("in", "x", "y", options=["--crop=none"])
    assert len({row["file"] for row in rows}) == 3


@pytest.mark.parametrize("mode", ["none", "auto", "detect"])
def test_every_crop_mode_round_trips(mode):
    render_portrait(1).image.save("a.png")  # auto uses this crop whole
    composite_faces((200, 150), (1, 96, (20, 30))).save("b.png")
    assert_table_round_trips("a.png", "b.png", options=[f"--crop={mode}"])
