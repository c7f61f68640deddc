"""The landmark probe that `test` fits, as `predict` and `export` use it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import faceparts as package
from faceparts.geometry import extract_five_points
from faceparts.training import checkpoints
from tests import support
from tests.support import composite_faces, get_error_message, read_csv, run_command

PROBE_PATH = Path("run/checkpoints/best.probe.json")


@pytest.fixture(autouse=True)
def photo():
    composite_faces((400, 300), (1, 128, (200, 100))).save("a.png")


def find_face(source):
    return package.load(source).find("a.png")[0]


def test_untested_run_has_no_landmarks(trained):
    # Another test may have scored the shared run.
    shutil.copytree(trained("hpcapsule"), "run", ignore=shutil.ignore_patterns("*.probe.json"))
    run_command("predict", "a.png", "--out=out", "--run_dir=run")
    assert "x0" not in read_csv("out/predictions.csv")[0]
    assert find_face("run").landmarks is None


def test_probe_reaches_predict_through_export(tested_run):
    run_command("export", "--run_dir", tested_run, "--out=exported.ckpt")
    run_command("predict", "a.png", "--out=out", "--ckpt_path=exported.ckpt")
    (row,), expected = read_csv("out/predictions.csv"), find_face(tested_run)
    landmarks = [[float(row[f"{axis}{n}"]) for axis in "xy"] for n in range(5)]
    np.testing.assert_allclose(landmarks, expected.landmarks, atol=0.01)
    points = [[float(row[f"point{n}_{axis}"]) for axis in "xy"] for n in range(1, 11)]
    np.testing.assert_allclose(points, expected.points, atol=0.01)


def test_testing_on_other_data_keeps_the_probe(tested_run, tmp_path):
    shutil.copytree(tested_run, "run")
    root = support.write_labelled_dataset(tmp_path / "faces", people=12)
    run_command(
        "test", "--run_dir=run", "--data.dataset=folder", f"--data.root={root}", "--data.crop=none"
    )
    run_command("test", "--run_dir=run", "--data.probe_images=40")
    assert torch.equal(find_face("run").landmarks, find_face(tested_run).landmarks)


def test_probe_of_other_weights_is_ignored_and_a_corrupt_one_is_rejected(tested_run):
    shutil.copytree(tested_run, "run")
    PROBE_PATH.write_text(json.dumps(support.read_json(PROBE_PATH) | {"checkpoint": "another"}))
    assert find_face("run").landmarks is None
    PROBE_PATH.write_text("{")
    assert str(PROBE_PATH) in get_error_message("predict", "a.png", "--out=out", "--run_dir=run")


def test_landmarks_are_in_photo_coordinates():
    shutil.copy(checkpoints.SHIPPED, "copy.ckpt")
    data = ["--data.dataset=rendered", "--data.subset=standard", "--data.people=20"]
    run_command("test", "--ckpt_path=copy.ckpt", *data)
    composite_faces((400, 300), (25, 128, (200, 100))).save("a.png")
    expected = extract_five_points(support.render_portrait(25).landmarks) + np.array([200, 100])
    assert np.linalg.norm(find_face("copy.ckpt").landmarks.numpy() - expected, axis=1).mean() < 4


def test_baseline_without_points_gets_landmarks_from_its_centroids(trained):
    shutil.copytree(trained("baselines/scops"), "run")
    run_command("test", "--run_dir=run")
    (face,) = package.load("run").find(support.render_portrait(1).image)
    assert face.points is None
    assert face.landmarks.isfinite().all()
