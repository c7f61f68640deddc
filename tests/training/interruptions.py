"""Interrupts a run, and compares how runs end."""

import errno
import os
from pathlib import Path

import pytest
import torch

from faceparts.training import checkpoints
from tests.support import get_error_message, read_csv


def assert_same_run(expected_run, actual_run):
    """Asserts that two run directories have bit-identical weights and equal metrics."""
    for name in ("best", "last"):
        expected, actual = (
            checkpoints.read_checkpoint(Path(run, f"checkpoints/{name}.ckpt"))["state_dict"]
            for run in (expected_run, actual_run)
        )
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert read_csv(f"{actual_run}/metrics.csv") == read_csv(f"{expected_run}/metrics.csv")


def fail_at_save(monkeypatch, file_name, save_number):
    """Simulates a full disk at the `save_number`-th write of `file_name`, counted from 1."""
    real_fsync, save_count = os.fsync, 0

    def fsync_or_fail(descriptor):
        nonlocal save_count
        partial_paths = Path().rglob(f".{file_name}*.partial")
        if any(os.path.samestat(os.fstat(descriptor), path.stat()) for path in partial_paths):
            save_count += 1
            if save_count == save_number:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync_or_fail)


def run_until_disk_full(command, save_number):
    """Runs a `fit` whose `save_number`-th write of last.ckpt fails."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        fail_at_save(monkeypatch, "last.ckpt", save_number)
        assert "No space left" in get_error_message(*command)
