import numpy as np
import pytest
from PIL import Image

from faceparts.data.readers.folder.table import read_boxes
from faceparts.errors import UserError

PHOTO = {"a.png": Image.new("RGB", (200, 100))}
FIVE_POINTS = np.array([[80.0, 40], [120, 40], [100, 55], [85, 70], [115, 70]])
LANDMARK_HEADER = ",".join(f"{axis}{n}" for n in range(5) for axis in "xy")


@pytest.fixture
def read_record(read_folder):
    def read(header, values):
        cells = ",".join(map(str, np.ravel(values)))
        return read_folder(
            contents=PHOTO | {"labels.csv": f"file,{header}\na.png,{cells}\n"}
        ).records[0]

    return read


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("box_x,box_y,box_w,box_h", (0.3, 0.2, 0.4, 0.7)),
        ("x1,y1,x2,y2", (60, 20, 140, 90)),
        ("x0,y0,x1,y1", (0.3, 0.2, 0.7, 0.9)),
        ("width,height,xmin,ymin,xmax,ymax", (200, 100, 60, 20, 140, 90)),
        ("top,right,bottom,left", (20, 140, 90, 60)),
        ("x_1,y_1,width,height", (60, 20, 80, 70)),
        ("bbox_x,bbox_y,bbox_width,bbox_height", (60, 20, 80, 70)),
        ("x_percent,y_percent,width_percent,height_percent", (30, 20, 40, 70)),
        ("x1 (%),y1 (%),x2 (%),y2 (%)", (30, 20, 70, 90)),
        ("x (px),y (px),w (px),h (px)", (60, 20, 80, 70)),
        ("cx,cy,w,h", (0.5, 0.55, 0.4, 0.7)),
    ],
)
def test_boxes(read_record, header, values):
    assert read_record(header, values).box == pytest.approx((60, 20, 80, 70))


@pytest.mark.parametrize(
    ("header", "values"),
    [
        (LANDMARK_HEADER, FIVE_POINTS / (200, 100)),
        (LANDMARK_HEADER.replace(",", "_percent,") + "_percent", FIVE_POINTS / (2, 1)),
        (",".join(f"{axis}_{n}" for axis in "xy" for n in range(1, 6)), FIVE_POINTS.T),
        (
            ",".join(
                f"{point}_{axis}"
                for point in ("left_eye", "right_eye", "nose", "leftmouth", "rightmouth")
                for axis in "xy"
            ),
            FIVE_POINTS,
        ),
    ],
)
def test_landmarks(read_record, header, values):
    np.testing.assert_allclose(read_record(header, values).landmarks, FIVE_POINTS)


def test_a_row_of_zeros_is_no_landmarks(read_record):
    assert read_record(LANDMARK_HEADER, 0 * FIVE_POINTS).landmarks is None


@pytest.mark.parametrize(
    ("header", "values", "message"),
    [
        ("box_x,box_y,box_w,box_h", (0.5, 0.55, 0.4, 0.7), "may be centres"),
        ("x1,y1,x2,y2", (60, 50, 40, 40), "x2 and y2 must be above x1 and y1"),
        ("box_x,box_y", (60, 20), "four columns"),
        (LANDMARK_HEADER, FIVE_POINTS / (100, 50) - 1, "from -1 to 1"),
        (LANDMARK_HEADER, FIVE_POINTS * 4, "lie outside"),
        ("yaw", 0.4, "yaw_rad or yaw_deg"),
        ("yaw", -2, "pose classes"),
        ("yaw_rad", 30, "marked as radians"),
        ("x,y,width,height", (30.5, 20, 40, 70), "x_percent or x_px"),
        ("xmin,ymin,xmax,ymax", (30.5, 20, 70, 90), "xmin_percent or xmin_px"),
        (LANDMARK_HEADER, FIVE_POINTS / (2, 1), "x0_percent or x0_px"),
        ("x_percent,y,w,h", (30, 20, 40, 70), "one unit"),
        ("x_pct,y_pct,w_pct,h_pct", (300, 20, 40, 70), "300 is not a percentage"),
        ("x1,y1,x2,y2", (300, 200, 700, 900), "boxes of a.png .* lie outside"),
    ],
)
def test_ambiguous_units_are_rejected(read_record, header, values, message):
    with pytest.raises(UserError, match=message):
        read_record(header, values)


@pytest.mark.parametrize(
    ("header", "value", "degrees"),
    [("yaw", -0.785, -45), ("yaw_rad", 0.4, 22.918), ("Yaw (deg)", 0.4, 0.4), ("head_yaw", 12, 12)],
)
def test_yaw(read_record, header, value, degrees):
    assert read_record(header, value).yaw == pytest.approx(degrees, abs=0.001)


def format_rows(points):
    return "".join(f"{x} {y}\n" for x, y in points)


@pytest.mark.parametrize("name", ["a.pts", "landmarks/a.pts"])
@pytest.mark.parametrize("points", [FIVE_POINTS + 1, FIVE_POINTS / (200, 100)])
def test_bare_pts_files(read_folder, name, points):
    np.testing.assert_allclose(
        read_folder(contents=PHOTO | {name: format_rows(points)}).records[0].landmarks, FIVE_POINTS
    )


def test_98_points_give_five_and_106_are_kept_unless_other_images_have_five(read_folder):
    points = np.stack([np.arange(106), np.full(106, 50)], 1) + 1
    (wflw,) = read_folder(contents=PHOTO | {"a.pts": format_rows(points[:98])}).records
    assert wflw.landmarks[:, 0].tolist() == [62, 70, 54, 76, 82]
    (record,) = read_folder(contents=PHOTO | {"a.pts": format_rows(points)}).records
    np.testing.assert_array_equal(record.landmarks, points - 1)
    mixed = read_folder(
        contents={"b.png": next(iter(PHOTO.values())), "b.pts": format_rows(points[:5])}
    )
    assert [record.landmarks is None for record in mixed.records] == [True, False]


@pytest.mark.parametrize(("header", "side"), [("x_px,y_px,w_px,h_px", 800), ("x,y,w,h", 112)])
def test_small_coordinates_are_pixels_if_stated_or_in_a_small_image(read_folder, header, side):
    contents = {
        "a.png": Image.new("L", (side, side)),
        "labels.csv": f"file,{header}\na.png,30.5,20,40,50",
    }
    assert read_folder(contents=contents).records[0].box == (30.5, 20, 40, 50)


def test_read_boxes_rejects_percentages_without_a_unit(tmp_path):
    photo, table = tmp_path / "photos/0.png", tmp_path / "boxes.csv"
    photo.parent.mkdir()
    Image.new("L", (800, 600)).save(photo)
    rows = "".join(f"{n}.png,40,30,20,35\n" for n in range(3))
    table.write_text(f"image,x,y,width,height\n{rows}")
    with pytest.raises(UserError, match="may be percentages"):
        read_boxes(table, [photo])
    with pytest.raises(UserError, match="may be percentages"):
        read_boxes(table.rename(photo.with_name("boxes.csv")))
    table.write_text(f"image,x %,y %,width %,height %\n{rows}")
    assert read_boxes(table, [photo])["0.png", None] == [(0.4, 0.3, 0.2, 0.35)]
    table.write_text(f"file,box_x,box_y,box_w,box_h,status,parts\n{rows}")  # as `predict` writes it
    assert read_boxes(table, [photo])["0.png", None] == [(40, 30, 20, 35)]
