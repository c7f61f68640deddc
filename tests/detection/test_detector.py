from unittest.mock import Mock

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image, ImageDraw, ImageEnhance

from faceparts.data import readers
from faceparts.data.readers.layout import Selection
from faceparts.detection import box_coding
from faceparts.detection.detector import (
    WEIGHTS_PATH,
    SearchOptions,
    estimate_roll,
    find_faces,
    follow_faces,
    has_other_face,
)
from faceparts.geometry import Window
from faceparts.io.images import load_image
from tests import support
from tests.support import composite_faces


def detect_single_window(photo):
    ((box, *_),) = find_faces(photo)
    return Window.from_box(box)


def test_weights_file_is_under_2_mb():
    assert WEIGHTS_PATH.stat().st_size < 2_000_000


@pytest.mark.parametrize(
    ("size", "side"), [((90, 70), 32), ((640, 480), 400), ((4000, 3000), 115), ((100, 100), 130)]
)
def test_face_is_localized_at_any_scale(size, side):
    left, top = (size[0] - side) * 3 // 5, (size[1] - side) // 2
    window = detect_single_window(composite_faces(size, (1, side, (left, top))))
    expected = [left + side / 2, top + side / 2, side]  # the renderer frames to within 10%
    np.testing.assert_allclose([window.x, window.y, window.side], expected, atol=0.2 * side)


@pytest.mark.parametrize("degrees", [-35, 60, 90, 180])
def test_box_size_is_invariant_to_roll(degrees):
    photo = composite_faces((300, 300), (1, 128, (86, 86)))
    tilted = detect_single_window(photo.rotate(degrees, Image.Resampling.BILINEAR))
    assert tilted.side == pytest.approx(detect_single_window(photo).side, rel=0.1)


@pytest.mark.parametrize("degrees", [0, 10, -30, 90, 170])
def test_estimate_roll_tries_other_turns_only_for_a_rolled_face(degrees, monkeypatch):
    upright = composite_faces((300, 300), (1, 128, (86, 86)))
    (face,) = find_faces(upright)
    create_turns = Mock(wraps=box_coding.create_quarter_turns)
    monkeypatch.setattr(box_coding, "create_quarter_turns", create_turns)
    roll = estimate_roll(upright.rotate(-degrees, Image.Resampling.BILINEAR), face.box)
    assert np.degrees(roll - face.roll) == pytest.approx(degrees, abs=6)
    assert create_turns.called == (abs(degrees) > 20)


@pytest.mark.parametrize(("min_face_size", "face_count"), [(0, 2), (96, 1), (300, 0), (5000, 0)])
def test_min_face_size_drops_smaller_faces(min_face_size, face_count):
    photo = composite_faces((480, 240), (1, 200, (10, 20)), (4, 64, (300, 50)))
    assert len(find_faces(photo, SearchOptions(min_face_size))) == face_count


def test_follow_faces_finds_a_moved_face_and_no_other():
    previous_faces = find_faces(composite_faces((480, 240), (1, 160, (10, 20))))
    photo = composite_faces((480, 240), (1, 160, (30, 30)), (4, 128, (300, 50)))
    (face,) = follow_faces(photo, previous_faces)
    np.testing.assert_allclose(face.box, np.add(previous_faces[0].box, [20, 10, 0, 0]), atol=6)
    assert follow_faces(composite_faces((480, 240)), previous_faces) == []
    assert follow_faces(photo, []) == []


def test_has_other_face_ignores_known_and_small_faces():
    photo = composite_faces((480, 240), (1, 160, (30, 30)), (4, 96, (300, 50)))
    large, small = find_faces(photo)
    assert has_other_face(photo, [large])
    assert not has_other_face(photo, [large, small])
    assert not has_other_face(photo, [large], SearchOptions(min_face_size=120))


def test_face_in_a_medical_mask_is_detected():
    photo = composite_faces((300, 200), (1, 128, (0, 0)))
    points = support.render_portrait(1).landmarks
    outline = [*points[2:15], points[28]]  # the jaw line and the bridge of the nose
    ImageDraw.Draw(photo).polygon([tuple(point) for point in outline], fill=(160, 200, 225))
    window = detect_single_window(photo)
    np.testing.assert_allclose([window.x, window.y], 64, atol=20)


@pytest.mark.parametrize("size", [(1, 1), (13, 400), (3000, 15)])
def test_image_too_small_for_a_face_has_no_detections(size):
    assert find_faces(Image.new("RGB", size)) == []


def test_underexposed_face_is_detected():
    assert detect_single_window(
        ImageEnhance.Brightness(composite_faces((300, 200), (1, 128, (0, 0)))).enhance(0.25)
    )


@pytest.mark.parametrize("name", ["moon", "page", "hubble_deep_field", "retina", "checkerboard"])
def test_images_without_faces_have_no_detections(name):
    assert find_faces(Image.fromarray(getattr(skimage.data, name)()).convert("RGB")) == []


def test_detection_preserves_the_random_state_and_ignores_autocast():
    photo = composite_faces((300, 200), (1, 128, (0, 0)))
    state = torch.get_rng_state()
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = find_faces(photo)
    assert under_autocast == find_faces(photo)
    assert torch.equal(state, torch.get_rng_state())


def test_real_faces_are_framed_like_rendered_faces():
    root = support.get_real_photos("london")
    records = readers.read("london", str(root), Selection("views")).records
    frontal_records = [record for record in records if record.landmarks is not None][::6]
    eyes = np.array(
        [
            detect_single_window(load_image(root / r.file)).to_crop(r.landmarks[:2], 100)
            for r in frontal_records
        ]
    )
    assert np.diff(eyes[..., 0]).mean() == pytest.approx(29, abs=2)
    assert eyes[..., 1].mean() == pytest.approx(42, abs=2)
