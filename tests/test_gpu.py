"""Checks that need a CUDA GPU (`make test-gpu`). They generate their data, without anny or wandb."""

import re
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image

import faceparts as package
from faceparts.data.faces import FacesDataModule
from tests import support
from tests.training.interruptions import assert_same_run, fail_at_save

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")

FIT_CASES = [
    (config, [])
    for config in (
        "hpcapsule-photos",
        "paper/hpcapsule",
        "mvp",
        "paper/mvp",
        "baselines/scops",
        "baselines/dff",
        "baselines/mtl",
        "baselines/lbp",
        "baselines/local_contrast",
        "baselines/cnn",
        "mvp-photos",
    )
]
FIT_CASES += [("hpcapsule", [f"--model.backend={backend}"]) for backend in ("reference", "triton")]
FIT_CASES += [
    ("hpcapsule", [f"--trainer.{option}"])
    for option in ("deterministic=true", "precision=16-mixed", "precision=bf16-mixed")
]


@pytest.mark.parametrize(("config", "options"), FIT_CASES)
def test_every_method_runs_on_the_gpu_and_agrees_with_the_cpu(tmp_path, config, options):
    data_arguments = support.write_noise_dataset(tmp_path)
    support.run_command(
        "fit",
        *support.build_tiny_arguments(config),
        *data_arguments,
        *options,
        "--data.steps_per_epoch=12",  # enough to replay each stage
        "--trainer.accelerator=gpu",
        "--trainer.devices=1",
    )
    support.run_command("test")
    run = next(tmp_path.glob("runs/*/*"))
    models = [package.load(run, device) for device in ("cpu", "cuda")]
    expected, actual = (
        m.segment("0.png").maps if hasattr(m.network, "segment") else m.embed("0.png")
        for m in models
    )
    torch.testing.assert_close(actual.cpu(), expected, rtol=0.05, atol=0.05)


def run_interrupted_fit(tmp_path, monkeypatch, *options):
    """Runs a `fit` whose disk fills up in its second epoch, and returns its command."""
    command = [
        "fit",
        *support.build_tiny_arguments("hpcapsule"),
        *support.write_noise_dataset(tmp_path),
        *options,
    ]
    command += ["--model.width=16", "--data.steps_per_epoch=12", "--trainer.max_epochs=3"]
    with monkeypatch.context() as patch:
        fail_at_save(patch, "last.ckpt", 2)
        assert "No space left" in support.get_error_message(*command, "--run_dir=resumed")
    return command


def test_a_deterministic_run_resumes_bit_identical(tmp_path, monkeypatch):
    command = run_interrupted_fit(tmp_path, monkeypatch, "--trainer.deterministic=true")
    for run_directory in ("resumed", "uninterrupted"):
        support.run_command(*command, f"--run_dir={run_directory}")
    assert_same_run("uninterrupted", "resumed")


@pytest.mark.parametrize(("had_gpu", "has_gpu"), [(True, True), (True, False), (False, True)])
def test_a_run_resumes_on_a_machine_with_a_gpu_or_without(tmp_path, monkeypatch, had_gpu, has_gpu):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: had_gpu)
    command = run_interrupted_fit(tmp_path, monkeypatch)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    support.run_command(*command, "--run_dir=resumed")
    losses = [
        float(row["val/loss"]) for row in support.read_csv("resumed/metrics.csv") if row["val/loss"]
    ]
    assert len(losses) == 3
    assert losses[1] < losses[0]


@pytest.mark.parametrize("weights", ["shipped", "shipped-mvp"])
def test_predict_finds_the_same_face_as_on_the_cpu(weights):
    Image.fromarray(skimage.data.astronaut()).save("photo.jpg")
    rows = []
    for device in ("cpu", "cuda"):
        options = f"--ckpt_path={weights}", f"--device={device}", f"--out={device}"
        support.run_command("predict", "photo.jpg", *options)
        (row,) = support.read_csv(next(Path(device).glob("*.csv")))
        rows.append([float(cell) for cell in row.values() if re.fullmatch(r"-?[\d.]+", cell)])
    assert len(rows[0]) > 5
    assert rows[1] == pytest.approx(rows[0], abs=1, rel=0.02)


@pytest.fixture(autouse=True)
def reset_deterministic_algorithms():
    """Lightning leaves deterministic algorithms enabled for the whole process."""
    yield
    torch.use_deterministic_algorithms(False)


def test_training_batches_are_gpu_resident(tmp_path):
    support.write_noise_dataset(tmp_path)
    crops = FacesDataModule(dataset="folder", root=str(tmp_path)).crops
    row_indices = np.array([5, 0, 5])
    resident = crops.to_device(torch.device("cuda")).get_training_batch(row_indices)
    assert resident["image"].is_cuda
    torch.testing.assert_close(resident, crops.get_training_batch(row_indices), check_device=False)
