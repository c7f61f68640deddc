"""Landmark sets of any size, with hidden landmarks."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from faceparts import FacesDataModule
from faceparts.evaluation import probes
from faceparts.evaluation.glossary import describe_metric
from faceparts.evaluation.linear_probe import LinearProbe
from faceparts.evaluation.part_scores import PartScorer
from faceparts.metrics import NME, nme
from faceparts.types import Parts
from tests import support


def write_dataset(landmark_count, image_count):
    """Returns the landmarks. Each image has one hidden."""
    Path("faces").mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    landmarks = rng.integers(4, 28, (image_count, landmark_count, 2)).astype(float)
    landmarks[np.arange(image_count), np.arange(image_count) % landmark_count] = np.nan
    lines = ["file," + ",".join(f"x{index},y{index}" for index in range(landmark_count))]
    for index, points in enumerate(landmarks):
        pixels = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"faces/{index}.jpg")
        lines.append(f"{index}.jpg," + ",".join(map(str, points.ravel())).replace("nan", ""))
    Path("faces/labels.csv").write_text("\n".join(lines))
    return landmarks


@pytest.mark.parametrize("landmark_count", [3, 5, 9, 68])
def test_hidden_landmarks_reach_the_scoring_batch_as_nan(landmark_count):
    expected = write_dataset(landmark_count, 6)
    crops = FacesDataModule(dataset="folder", root="faces", crop="none", image_size=32).crops
    batch = crops.get_scoring_batch(np.arange(6))
    np.testing.assert_allclose(batch[f"landmarks_{landmark_count}"], expected)
    assert crops.has_landmarks.all()


def test_a_run_from_before_custom_sets_were_read_still_matches_its_data():
    write_dataset(9, 6)
    settings = {"dataset": "folder", "root": "faces", "crop": "none", "image_size": 32}
    table = Path("faces/labels.csv").read_text()
    Path("faces/labels.csv").write_text("\n".join(x.split(",")[0] for x in table.splitlines()))
    record = FacesDataModule(**settings).describe_provenance()
    Path("faces/labels.csv").write_text(table)
    data = FacesDataModule(**settings)
    assert data.crops.data_hash != record["data_hash"]
    assert data.restore_split(record)


def test_nme_averages_the_visible_landmarks():
    truth = torch.tensor([[[0.0, 0], [torch.nan] * 2, [5, 5]], [[torch.nan] * 2] * 3])
    predicted, distance = truth.nan_to_num() + torch.tensor([3, 4]), torch.tensor([10.0, 10])
    assert nme(predicted, truth, distance)[0] == NME()(predicted, truth, distance) == 50


def test_each_landmark_is_fitted_on_the_faces_that_show_it():
    positions = torch.randn(40, 1, 2, generator=torch.Generator().manual_seed(0))
    expected = (3 * positions + 7).repeat(1, 4, 1)
    landmarks = expected.clone()
    landmarks[::2, 1] = landmarks[2:, 2] = landmarks[:, 3] = torch.nan
    expected[:, 2], expected[:, 3] = expected[:2, 2].mean(0), torch.nan
    predictions = LinearProbe.fit(positions, landmarks)(positions)
    torch.testing.assert_close(predictions, expected, equal_nan=True)


def test_a_face_with_a_hidden_eye_takes_the_mean_eye_distance():
    landmarks = torch.zeros(3, 5, 2)
    landmarks[:, 1, 0] = torch.tensor([10, 20, torch.nan])
    labels = {"landmarks_5": landmarks, "crop_side": torch.full((3,), 64.0)}
    name, distance = probes.compute_normalizer(labels, 5)
    assert (name, distance.tolist()) == ("eye_distance", [10, 20, 15])
    landmarks[:, 0] = torch.nan
    assert probes.compute_normalizer(labels, 5)[0] == "crop_side"


def test_errors_of_a_custom_set_are_in_percent_of_the_crops_side():
    torch.manual_seed(0)
    scorer = PartScorer(None, cross_validate=False)
    for is_scored in (False, True):
        points = 8 * torch.rand(40, 3, 2)
        landmarks = points.repeat(1, 3, 1) + is_scored * torch.tensor([0, 2])
        landmarks[::3, 0] = torch.nan
        landmarks[:, 8] += 0 if is_scored else torch.nan
        parts = Parts.from_maps(torch.rand(40, 2, 8, 8), points)
        scorer.add_batch({"landmarks_9": landmarks}, parts, is_scored)
    scores = scorer.compute_scores()
    assert scores.metrics["nme_points"] == pytest.approx(25, abs=0.01)
    assert scores.controls["mean_shape"]["nme_points"] > 35
    assert scores.metrics.keys() >= {"nme_l_9", "nme_l_9_hard", "nme_dl", "nmi", "ari"}
    assert scores.nme_normalizer == "crop_side"
    assert "error of 9 landmarks" in describe_metric("nme_l_9")


def test_predict_writes_the_chosen_number_of_points_and_the_datas_landmarks():
    write_dataset(9, 40)
    arguments = support.build_tiny_arguments("hpcapsule")
    arguments += "--data.dataset=folder --data.root=faces --data.crop=none".split()
    support.run_command("fit", *arguments, "--model.points=3", "--run_dir=run")
    assert any(row.get("val/nme") for row in support.read_csv("run/metrics.csv"))
    support.run_command("test", "--run_dir=run")
    results = support.read_json("run/results.json")
    assert (results["nme_normalizer"], results["metrics"]["nme_points"] > 0) == ("crop_side", True)
    support.run_command("predict", "faces/0.jpg", "--run_dir=run", "--crop=none", "--out=out")
    (row,) = support.read_csv("out/predictions.csv")
    assert [name for name in row if name.startswith("point")][-1] == "point3_y"
    assert all(0 < float(row[f"x{index}"]) < 64 for index in range(9))
    assert "x9" not in row
