import numpy as np
import pytest
import torch
from lightning import LightningModule
from torch.utils.data import DataLoader

from faceparts.evaluation import hierarchy
from faceparts.nn import affine
from faceparts.types import Hierarchy, Parts
from tests.support import build_trainer

IMAGE_SIZE = 32
# The eyes, nose and mouth corners, in eye distances, with z towards the camera.
LANDMARKS_3D = torch.tensor([[-0.5, 0, 0], [0.5, 0, 0], [0, 0.6, 0.53], [-0.4, 1, 0], [0.4, 1, 0]])


def project_landmarks(yaw):
    radians = yaw.deg2rad()[:, None]
    x = LANDMARKS_3D[:, 0] * radians.cos() + LANDMARKS_3D[:, 2] * radians.sin()
    return torch.stack([x, LANDMARKS_3D[:, 1].expand_as(x) - 0.5], -1)


def test_yaw_estimate_is_invariant_to_roll_scale_and_translation():
    yaw, similarity = torch.tensor([-50.0, 0, 20]), torch.tensor([[3.0, 4], [-4, 3]])
    estimate = hierarchy.estimate_yaw_from_landmarks(project_landmarks(yaw) @ similarity + 7)
    torch.testing.assert_close(estimate, yaw, atol=0.01, rtol=0)


def test_weighted_correlation_matches_numpy_on_the_selected_pixels():
    first, second = torch.rand(2, 4, 4)
    mask = torch.arange(16).view(4, 4) < 9
    expected = np.corrcoef(first[mask], second[mask])[0, 1]
    actual = hierarchy.compute_weighted_correlation(first, second, mask.float())
    assert actual == pytest.approx(expected, abs=1e-5)


class LandmarkParser(LightningModule):
    """Has a subpart on each landmark. With `swap_eyes`, two are exchanged on half of the faces."""

    def __init__(self, swap_eyes):
        super().__init__()
        self.swap_eyes = swap_eyes

    def parse(self, images):
        positions = IMAGE_SIZE * images[:, 0, :5, :2]
        relations = torch.eye(5).repeat(len(images), 1, 1)
        is_swapped = (images[:, 1, 0, 0] > 0.5) & self.swap_eyes
        positions[is_swapped] = positions[is_swapped][:, [1, 0, 2, 3, 4]]
        relations[is_swapped] = relations[is_swapped][:, [1, 0, 2, 3, 4]]
        translation = affine.from_pixels(positions, IMAGE_SIZE)[..., None]
        poses = torch.cat([0.1 * torch.eye(2).expand(len(images), 5, 2, 2), translation], -1)
        presence = torch.where(is_swapped, 0.9, 0.1)[:, None].expand(-1, 5)
        return Hierarchy(presence, positions, relations, poses, torch.ones(len(images), 5, 3))

    def decode_hierarchy(self, images, parsed):
        x, y = (parsed.relations.mT @ parsed.positions).round().long().unbind(-1)
        labels = torch.zeros(len(images), IMAGE_SIZE, IMAGE_SIZE, dtype=torch.long)
        labels[torch.arange(len(images))[:, None], y, x] = torch.arange(1, 6)
        return Parts.from_labels(labels, 5)

    def get_visible_templates(self):
        return torch.rand(5, 4, 4), torch.ones(5, 4, 4)

    def test_step(self, batch, batch_idx):
        return vars(self.decode_hierarchy(batch["image"], self.parse(batch["image"])))


def evaluate_parser(swap_eyes, face_count=200, unlabelled_count=0):
    torch.manual_seed(0)
    landmarks = project_landmarks(torch.linspace(-45, 45, face_count))
    landmarks = IMAGE_SIZE / 2 + 12 * (landmarks + 0.1 * torch.randn(face_count, 5, 2))
    images = torch.rand(face_count, 3, IMAGE_SIZE, IMAGE_SIZE)
    images[:, 0, :5, :2] = landmarks / IMAGE_SIZE
    landmarks[:unlabelled_count] = torch.nan
    samples = [{"image": x, "landmarks_5": y} for x, y in zip(images, landmarks, strict=True)]
    parser = LandmarkParser(swap_eyes)
    evaluation = hierarchy.HierarchyEvaluation(parser)
    build_trainer(callbacks=evaluation).test(parser, DataLoader(samples, 64), verbose=False)
    return evaluation.scores


def test_per_face_relations_outperform_the_constant_control():
    scores = evaluate_parser(swap_eyes=True)
    control = scores.controls["constant"]
    assert scores.metrics["nme_turned"] < 0.8 * control["nme_turned"]
    assert (scores.metrics["decisive"], control["decisive"]) == (100, 0)


def test_constant_relations_equal_the_constant_control():
    scores = evaluate_parser(swap_eyes=False)
    assert scores.metrics["nme_turned"] == pytest.approx(scores.controls["constant"]["nme_turned"])
    assert scores.metrics["regrouped"] == 0


def test_regrouped_is_omitted_for_a_single_face():
    scores = evaluate_parser(swap_eyes=True, face_count=1)
    assert "regrouped" not in scores.metrics
    assert "regrouped needs at least 2 scored faces; there is 1." in scores.notes


def test_template_match_uses_the_faces_that_have_landmarks(monkeypatch):
    monkeypatch.setattr(hierarchy, "_MAX_TEMPLATE_FACE_COUNT", 50)
    assert "template_match" in evaluate_parser(False, unlabelled_count=100).metrics
    assert "template_match" not in evaluate_parser(False, unlabelled_count=200).metrics
