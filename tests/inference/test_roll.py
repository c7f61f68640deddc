"""A rolled face is cropped upright, and its results are in the photo's frame."""

import math

import numpy as np
import pytest
import torch
from PIL import Image

import faceparts
from faceparts.detection.framing import compute_crop_rotation
from faceparts.geometry import Window
from tests import support

SIDE = 240
BOX = (65, 65, 110, 110)  # centred, so it holds the face at any roll


@pytest.fixture(scope="module")
def model():
    return faceparts.load()


@pytest.fixture(scope="module")
def photo():
    return support.composite_faces((SIDE, SIDE), (1, 128, (56, 56)))


def assert_matches_rotated(face, upright, degrees):
    to_upright = Window(SIDE / 2, SIDE / 2, SIDE, math.radians(degrees))
    landmarks = to_upright.to_photo(face.landmarks.numpy(), SIDE)
    eye_distance = (upright.landmarks[0] - upright.landmarks[1]).norm().item()
    assert np.abs(landmarks - upright.landmarks.numpy()).mean() < 0.08 * eye_distance
    expected = np.asarray(Image.fromarray(upright.labels.numpy()).rotate(degrees))
    assert (face.labels.numpy() == expected)[expected > 0].mean() > 0.8


@pytest.mark.parametrize("degrees", [50, 90, 180, -135])
def test_face_in_a_given_box_is_segmented_at_any_roll(model, photo, degrees):
    (face,) = model.find(photo.rotate(degrees, Image.Resampling.BICUBIC), BOX)
    assert_matches_rotated(face, model.find(photo, BOX)[0], degrees)


@pytest.mark.parametrize("degrees", [60, 90, 180, -135])
def test_detected_face_is_segmented_at_any_roll(model, photo, degrees):
    (face,) = model.find(photo.rotate(degrees, Image.Resampling.BICUBIC))
    assert_matches_rotated(face, model.find(photo)[0], degrees)


def test_box_of_a_rolled_detection_gives_the_same_crop(model, photo):
    rolled = photo.rotate(45, Image.Resampling.BICUBIC)
    (face,) = model.find(rolled)
    assert face.window.rotation == pytest.approx(-math.pi / 4, abs=0.3)
    assert torch.equal(model.find(rolled, face.box)[0].crop, face.crop)


def test_box_without_a_face_is_not_rotated(model):
    assert model.find(support.composite_faces((SIDE, SIDE)), BOX)[0].window.rotation == 0


def test_crop_rotation_is_continuous_and_ignores_a_small_roll():
    rotations = [math.degrees(compute_crop_rotation(math.radians(d))) for d in (-19, 21, 30, -90)]
    assert rotations == pytest.approx([0, 2, 20, -90])
