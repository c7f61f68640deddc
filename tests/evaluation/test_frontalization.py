import pytest
import torch

from faceparts.evaluation.frontalization import score_frontalization


def build_images(*grey_levels):
    images = (torch.tensor(grey_levels) / 255).view(-1, 1, 1, 1).repeat(1, 1, 10, 10)
    images[..., :2] = torch.rand(len(images), 1, 10, 2)  # the border must not count
    return images


def test_metrics_and_controls_match_a_worked_example():
    scores = score_frontalization(
        outputs=build_images(28, 180),
        inputs=build_images(90, 104),
        input_person=torch.tensor([0, 1]),
        input_yaw=torch.tensor([44.0, -90]),
        frontal_images=build_images(10, 30, 100, 200),
        frontal_person=torch.tensor([0, 0, 1, 2]),
    )
    input_image, mean_face = scores.controls["input_image"], scores.controls["mean_face"]
    assert scores.metrics["frontal_error_by_yaw"] == pytest.approx({"45": 2, "-90": 80}, abs=1e-3)
    assert scores.metrics["frontal_rank1_by_yaw"] == {"45": 100, "-90": 0}
    assert input_image["frontal_error_by_yaw"] == pytest.approx({"45": 60, "-90": 4}, abs=1e-3)
    assert input_image["frontal_rank1_by_yaw"] == {"45": 0, "-90": 100}
    assert mean_face["frontal_error_by_yaw"] == pytest.approx({"45": 120, "-90": 20}, abs=1e-3)


def test_one_person_has_no_metrics():
    images, person = build_images(10), torch.tensor([0])
    scores = score_frontalization(images, images, person, torch.tensor([45.0]), images, person)
    assert scores.metrics == scores.controls == {}
