"""Traced parts, hidden parts and dense subparts, with the shipped weights."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.modules.module import register_module_forward_hook

import faceparts
from faceparts.data.rendered import portraits
from tests import support

SUBPART_RANGES = [(0, 0), (1, 24), (25, 48), (49, 64), (65, 88), (89, 152)]  # by part label


def render_turned_face(yaw):
    return portraits._render_portrait(False, 2, 0, 64, yaw=yaw).image


def test_subparts_partition_the_parts_at_the_photo_size(model):
    (face,) = model.find(support.composite_faces((400, 300), (1, 240, (100, 30))))
    assert (face.subpart_labels.shape, face.subpart_labels.dtype) == ((300, 400), torch.uint8)
    for label, (first, last) in enumerate(SUBPART_RANGES):
        subparts = face.subpart_labels[face.labels == label].unique()
        assert first <= subparts.min() <= subparts.max() <= last
        assert len(subparts) > (last - first) / 3


def test_masks_and_points_need_no_capsule_pass(model):
    calls = []
    with register_module_forward_hook(lambda module, *_: calls.append(type(module))):
        (face,) = model.find(render_turned_face(0), crop="none")
    assert face.points.shape == (10, 2)
    assert type(model.network.student) in calls
    assert type(model.network.capsules.encoder) not in calls


def test_other_models_have_no_subpart_labels(trained):
    (face,) = faceparts.load(trained("hpcapsule")).find(render_turned_face(0), crop="none")
    assert face.labels is not None
    assert face.subpart_labels is None


@pytest.mark.parametrize(("yaw", "hidden_eye"), [(-90, 0), (90, 1)])
def test_hidden_eye_has_no_pixels_centroid_or_landmark(model, yaw, hidden_eye):
    render_turned_face(yaw).save("a.png")
    (face,) = model.find("a.png", crop="none")
    assert set(face.labels.unique().tolist()) == set(range(6)) - {hidden_eye + 1}
    is_hidden = [index == hidden_eye for index in range(5)]
    assert face.centroids.isnan().any(1).tolist() == is_hidden
    assert face.landmarks.isnan().any(1).tolist() == is_hidden
    support.run_command("predict", "a.png", "--out=out", "--crop=none")
    (row,) = support.read_csv("out/predictions.csv")
    assert [row[f"part{index + 1}_x"] == "" for index in range(5)] == is_hidden
    assert [row[f"x{index}"] == "" for index in range(5)] == is_hidden


def test_landmark_returns_in_a_clip_when_the_eye_does():
    frames = [render_turned_face(yaw) for yaw in (0, 90, 0, 5)]
    frames[0].save("a.gif", save_all=True, append_images=frames[1:])
    support.run_command("predict", "a.gif", "--out=out", "--crop=none", "--no-gallery")
    rows = support.read_csv("out/predictions.csv")
    assert len({row["track"] for row in rows}) == 1
    assert [row["x1"] == "" for row in rows] == [False, True, False, False]


def test_borders_are_smooth_at_the_photo_resolution(model):
    photo = render_turned_face(0).resize((512, 512), Image.Resampling.BICUBIC)
    (face,) = model.find(photo, crop="none")
    mouth = (face.labels == 4).numpy()
    border_columns = np.nonzero(mouth[:, 1:] != mouth[:, :-1])[1]
    # Enlarged 128 px labels would have borders only in every fourth column.
    assert np.bincount(border_columns % 4).max() < 0.5 * len(border_columns)
