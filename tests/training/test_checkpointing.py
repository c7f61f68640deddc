"""Which weights become best.ckpt."""

from pathlib import Path

import pytest
import torch

from faceparts.evaluation.recognition import RecognitionEvaluation
from faceparts.methods.base import MethodModule
from tests import support
from tests.support import build_tiny_arguments, read_csv, run_command
from tests.training.interruptions import run_until_disk_full

FOUR_EPOCHS = ["fit", *build_tiny_arguments("mvp"), "--trainer.max_epochs=4", "--run_dir=run"]


def read_best_step():
    return torch.load("run/checkpoints/best.ckpt")["faceparts"]["steps"]


def script_validation(monkeypatch, losses, ranks=None):
    """Replaces validation by the given value of val/loss, and of val/rank1, for each epoch."""

    def log_metrics(self, trainer, pl_module):
        pl_module.log("val/loss", float(losses[trainer.current_epoch]))
        if ranks:
            pl_module.log("val/rank1", float(ranks[trainer.current_epoch]))

    monkeypatch.setattr(RecognitionEvaluation, "on_validation_epoch_end", log_metrics)
    monkeypatch.setattr(MethodModule, "validation_step", lambda *_: None)


def convert_to_released_callback_state(path):
    """Rewrites a checkpoint as version 0.4.0 stored it: under `Saver`, and without `metric`."""
    checkpoint = torch.load(path)
    checkpoint["callbacks"]["Saver"] = {
        "best": checkpoint["callbacks"].pop("RunCheckpoint")["best"]
    }
    torch.save(checkpoint, path)


@pytest.mark.parametrize("option", ["check_val_every_n_epoch=2", "val_check_interval=3"])
def test_best_has_the_weights_that_validated_best(option):
    run_command(
        "fit",
        *build_tiny_arguments("mvp"),
        "--trainer.max_epochs=5",
        f"--trainer.{option}",
        "--run_dir=run",
    )
    rank_by_step = {
        int(row["step"]) + 1: float(row["val/rank1"])
        for row in read_csv("run/metrics.csv")
        if row["val/rank1"]
    }
    assert max(rank_by_step) == 20
    assert read_best_step() == max(reversed(rank_by_step), key=rank_by_step.get)


@pytest.mark.parametrize(
    ("ranks", "expected_step"), [(None, 8), ([10, 20, 90, 30], 12), ([50] * 4, 16)]
)
def test_best_follows_rank1_if_logged_and_otherwise_the_loss(monkeypatch, ranks, expected_step):
    script_validation(monkeypatch, [3, 1, 2, 4], ranks)
    run_command(*FOUR_EPOCHS)
    assert read_best_step() == expected_step


@pytest.mark.parametrize(
    ("losses", "later_ranks", "expected_step"),
    [([3, 2, 1, 4], None, 12), ([3, 1, 2, 4], None, 8), ([3, 2, 1, 4], [0, 0, 50, 60], 8)],
    ids=["later loss is lower", "earlier loss is lower", "rank-1 is still logged"],
)
def test_a_stored_best_score_is_compared_by_the_current_metric(
    monkeypatch, losses, later_ranks, expected_step
):
    """Version 0.4.0 logged a rank-1 of 100 for a single validation person."""
    script_validation(monkeypatch, losses, [100] * 4)
    run_until_disk_full(FOUR_EPOCHS, 3)
    for name in ("best", "last"):  # as if killed after epoch 2, before epoch 3 saved anything
        Path(f"run/checkpoints/{name}.ckpt").write_bytes(
            Path("run/checkpoints/last.ckpt").read_bytes()
        )
        convert_to_released_callback_state(f"run/checkpoints/{name}.ckpt")
    script_validation(monkeypatch, losses, later_ranks)
    run_command(*FOUR_EPOCHS)
    assert read_best_step() == expected_step


def test_best_follows_the_loss_with_one_validation_person(tmp_path):
    run_command(*FOUR_EPOCHS, *support.write_noise_dataset(tmp_path), "--data.val_share=0.1")
    rows = read_csv("run/metrics.csv")
    assert "val/rank1" not in rows[0]
    assert read_best_step() == int(min(rows, key=lambda row: float(row["val/loss"]))["step"]) + 1
