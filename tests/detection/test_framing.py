"""`fit`, `predict` and the API crop a file identically."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import faceparts as package
from faceparts.data.faces import FacesDataModule
from faceparts.data.preprocessing.cropper import Cropper, NoFaceError
from faceparts.data.records import Listing, Record
from faceparts.detection import framing
from faceparts.geometry import Box, Window
from tests import support
from tests.support import composite_faces


@pytest.mark.parametrize(
    ("size", "side", "corner"),
    [((250, 250), 120, (60, 70)), ((128, 128), 128, (0, 0)), ((500, 300), 150, (300, 100))],
    ids=["loose square", "crop", "photo"],
)
def test_fit_predict_and_the_api_crop_a_file_identically(size, side, corner):
    Path("in").mkdir()
    composite_faces(size, (1, side, corner)).save("in/a.png")
    columns = FacesDataModule(dataset="folder", root="in", image_size=128).crops.columns
    training_crops = torch.tensor(columns["image"]) / 255
    assert torch.equal(package.load().crop("in/a.png"), training_crops)
    support.run_command("predict", "in", "--out=out")
    (row,) = support.read_csv("out/predictions.csv")
    window = Window.from_box(Box(*(float(row[f"box_{name}"]) for name in "xywh")))
    np.testing.assert_allclose(
        [window.x, window.y, window.side], columns["window"][0, :3], atol=0.1
    )
    expected = [corner[0] + side / 2, corner[1] + side / 2, side]
    np.testing.assert_allclose(columns["window"][0, :3], expected, atol=0.2 * side)


def test_precropped_image_is_recropped_only_in_detect_mode():
    crop, whole = support.render_portrait(1).image, Window.from_image_size(128, 128)
    assert framing.frame_all_faces(crop, "auto", 64)[0].window == whole
    assert framing.frame_all_faces(crop, "detect", 64)[0].window != whole


def test_only_a_small_square_without_detections_is_treated_as_a_crop():
    small, large = composite_faces((200, 200)), composite_faces((300, 300))
    assert [face.window for face in framing.frame_face_candidates(small, "auto", 64)] == [
        Window(100, 100, 200)
    ]
    assert (
        framing.frame_face_candidates(small, "detect", 64)
        == framing.frame_face_candidates(large, "auto", 64)
        == []
    )
    assert framing.frame_all_faces(small, "auto", 64) == []


def build_row(record):
    return Cropper(Listing([record], Path()), 64, 3, "auto").build_row(0)


def test_landmarks_select_a_face_but_do_not_move_its_window():
    composite_faces((480, 240), (1, 200, (10, 20)), (4, 128, (300, 50))).save("a.png")
    record = Record("a.png", landmarks=support.render_portrait(4).landmarks + np.array([300, 50]))
    window = build_row(record)["window"]
    assert window[0] == pytest.approx(364, abs=15)
    assert (build_row(replace(record, landmarks=record.landmarks + 5))["window"] == window).all()
    assert build_row(Record("a.png"))["window"][0] == pytest.approx(110, abs=20)


def test_only_test_images_fall_back_to_a_jittered_landmark_window():
    composite_faces((400, 300)).save("a.png")
    landmarks = np.array([[150.0, 150], [250, 150], [200, 200], [160, 250], [240, 250]])
    for split in (None, "train", "val"):
        with pytest.raises(NoFaceError):
            build_row(Record("a.png", split=split, landmarks=landmarks))
    rows = [
        build_row(Record("a.png", split="test", landmarks=landmarks, copy=n)) for n in range(12)
    ]
    assert np.std([row["landmarks_5"] for row in rows], 0).min() > 1.5


def test_files_without_a_face_are_counted():
    Path("in").mkdir()
    composite_faces((400, 300)).save("in/background.png")
    composite_faces((400, 300), (1, 128, (50, 50))).save("in/face.png")
    assert FacesDataModule(dataset="folder", root="in").crops.skipped == {"no face": 1}
