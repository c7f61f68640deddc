"""`mask_iou`, `nmi` and `ari`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics as reference
from torch.utils.data import DataLoader

import faceparts
from faceparts.errors import UserError
from faceparts.evaluation import class_scores, clustering
from faceparts.evaluation.class_scores import ClassScorer
from faceparts.types import Parts
from tests import support

TRUTH = torch.tensor([[[0, 0, 4, 4, 4, 4, 9, 9]]])


def score_labels(training_labels, scored_labels, class_values=None):
    scorer = ClassScorer({9: "lips"}, class_values)
    for labels, is_scored in ((training_labels, False), (scored_labels, True)):
        if labels:
            parts = Parts.from_labels(torch.tensor([[labels]] * 2), 3)
            scorer.add_batch(torch.cat([TRUTH, torch.full_like(TRUTH, -1)]), parts, is_scored)
    return scorer.compute_scores()


def test_several_parts_may_match_one_class():
    scores = score_labels([0, 0, 2, 2, 3, 3, 1, 1], [0, 2, 2, 2, 3, 1, 1, 1])
    assert scores.metrics["mask_iou_by_class"] == pytest.approx({"4": 60, "lips": 200 / 3})
    assert scores.metrics["mask_iou"] == pytest.approx(190 / 3)


def test_parts_are_matched_on_the_training_faces_only():
    labels, swapped = [0, 0, 1, 1, 1, 1, 2, 2], [0, 0, 2, 2, 2, 2, 1, 1]
    scores = score_labels(labels, swapped)
    assert (scores.metrics["mask_iou"], scores.metrics["ari"]) == (0, 100)
    scores = score_labels(None, labels)
    assert scores.metrics.keys() == scores.controls["constant_map"].keys() == {"nmi", "ari"}
    assert "on training faces too" in scores.notes[0]


def test_declared_class_values_are_not_matched():
    labels = [0, 0, 1, 1, 1, 1, 2, 2]
    assert score_labels(None, labels, [4, 9, 200]).metrics["mask_iou"] == 100
    assert score_labels(labels, labels, [9, 4, 200]).metrics["mask_iou"] == 0
    with pytest.raises(UserError, match="class_values has 2 numbers, but the model has 3"):
        score_labels(labels, labels, [4, 9])


def test_a_class_that_is_never_the_majority_is_matched_and_is_in_the_control():
    counts = torch.tensor([[10, 0, 0, 0, 0], [0, 10, 10, 10, 6], [0, 0, 0, 0, 4]])
    assert class_scores.match_parts(counts).tolist() == [0, 1, 1, 1, 2]
    assert class_scores.fit_constant_map(counts).tolist() == [0, 1, 1, 1, 2]


def test_agreement_of_millions_of_pixels_equals_scikit_learns():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=1_100_000)
    parts = np.where(rng.random(len(truth)) < 0.7, truth, rng.integers(6, size=len(truth)))
    contingency = torch.from_numpy(np.bincount(6 * truth + parts).reshape(4, 6))
    expected = {
        "nmi": 100 * reference.normalized_mutual_info_score(truth, parts),
        "ari": 100 * reference.adjusted_rand_score(truth, parts),
    }
    assert clustering.compute_agreement(contingency) == pytest.approx(expected, abs=0.01)


def test_landmarks_are_scored_where_they_are_visible():
    labels = torch.tensor([[[1, 1, 2, 2]], [[2, 2, 1, 1]], [[1, 1, 1, 1]]])
    landmarks = torch.tensor([[[0.0, 0], [3, 0]], [[3, 0], [0, 0]], [[torch.nan, 0], [4, 0]]])
    assert clustering.sample_labels(labels, landmarks).tolist() == [[1, 2], [1, 2], [-1, -1]]
    labels, landmarks = labels[[0, 0, 1, 2]], landmarks[[0, 0, 1, 2]]
    is_scored = torch.tensor([False, True, True, True])
    scores = clustering.score_landmarks(
        clustering.sample_labels(labels, landmarks), landmarks, is_scored
    )
    assert scores.metrics == pytest.approx({"nmi": 100, "ari": 100})
    assert scores.controls["constant_map"]["nmi"] == pytest.approx(0, abs=1e-4)


def test_a_modules_class_values_are_used_in_a_test():
    class Threshold(faceparts.PartsModule):
        class_values = (9,)

        def forward(self, images):
            return Parts.from_maps(images[:, :1])

    images = (torch.rand(4, 3, 16, 16) > 0.5).float()
    items = [{"image": image, "part_mask": 9 * image[0].long()} for image in images]
    (results,) = support.build_trainer().test(Threshold(), DataLoader(items, 4), verbose=False)
    assert results["test/mask_iou_by_class/9"] == 100 > results["control/constant_map/mask_iou"]


def test_score_reports_part_masks_beside_the_control():
    rng, lines = np.random.default_rng(0), ["file,part_mask"]
    for directory in ("faces/truth", "predicted"):
        Path(directory).mkdir(parents=True)
    for index in range(12):
        labels, (row, column) = np.zeros((16, 16), np.uint8), rng.integers(8, size=2)
        labels[row : row + 8, column : column + 8], labels[row : row + 3, column : column + 8] = (
            5,
            2,
        )
        photo = rng.integers(256, size=(16, 16, 3), dtype=np.uint8)
        Image.fromarray(photo).save(f"faces/{index}.jpg")
        Image.fromarray(labels).save(f"faces/truth/{index}.png")
        Image.fromarray(labels * 50 % 149).save(f"predicted/{index}.png")
        lines.append(f"{index}.jpg,truth/{index}.png")
    Path("faces/labels.csv").write_text("\n".join(lines))
    data_arguments = "--data.dataset=folder --data.root=faces --data.crop=none --data.image_size=16"
    output = support.run_command("score", "--parts=predicted", *data_arguments.split())
    results = support.read_json("predicted/results.json")
    assert results["metrics"]["mask_iou_by_class"] == {"2": 100, "5": 100}
    assert "mask_iou_by_class: 2 100.0, 5 100.0" in output
    for name in ("mask_iou", "nmi", "ari"):
        assert results["metrics"][name] == pytest.approx(100)
        assert results["controls"]["constant_map"][name] < 70
