"""Resuming after signals, full disks and timeouts; divergence; and distributed training."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import Timer
from PIL import Image

from faceparts.methods.hpcapsule import losses
from faceparts.training import checkpoints
from faceparts.training.run_directory import RunDirectory
from tests import support
from tests.support import build_tiny_arguments, get_error_message, read_csv, run_command
from tests.training.interruptions import assert_same_run, run_until_disk_full

FOUR_EPOCHS = ["--trainer.max_epochs=4", "--trainer.log_every_n_steps=2"]
STEPS_PER_EPOCH = 4
SINGLE_STAGE_CONFIGS = ["mvp", "paper/mvp"]
SINGLE_STAGE_CONFIGS += [f"baselines/{name}" for name in ("scops", "cnn", "dff", "lbp")]


@pytest.mark.parametrize(
    ("config", "failing_epochs", "options"),
    [
        ("hpcapsule", [1, 2, 4], ["--model.stage_two_share=0.25"]),  # stage 2 starts with epoch 4
        ("hpcapsule", [3], ["--model.stage_two_share=0.4"]),  # within epoch 3
        ("hpcapsule", [4], ["--model.stage_two_share=0.75"]),  # with epoch 2
        ("hpcapsule", [2], ["--trainer.max_steps=16"]),
        ("hpcapsule", [4], ["--trainer.max_steps=14", "--model.stage_two_share=0.5"]),
        ("mvp", [2], ["--trainer.max_steps=10", "--trainer.max_epochs=-1"]),
        *((config, [3], []) for config in SINGLE_STAGE_CONFIGS),
    ],
)
def test_a_run_resumes_bit_identically_after_a_full_disk(config, failing_epochs, options):
    command = ["fit", *build_tiny_arguments(config), *FOUR_EPOCHS, *options]
    run_command(*command, "--run_dir=uninterrupted")
    saved_epochs = 0
    for epoch in failing_epochs:
        run_until_disk_full(command, epoch - saved_epochs)
        saved_epochs = epoch - 1
        (run,) = Path("runs").glob("*/*")
        assert "no finished run" in get_error_message("test")
        assert "unfinished" in get_error_message("test", "--run_dir", run)
        if saved_epochs:
            record = checkpoints.read_checkpoint(run / "checkpoints/last.ckpt")["faceparts"]
            assert record["steps"] == STEPS_PER_EPOCH * saved_epochs
    run_command(*command)
    assert_same_run("uninterrupted", run)


def test_a_run_killed_after_its_last_checkpoint_trains_no_further(trained):
    shutil.copytree(trained("hpcapsule"), "run")
    Path("run/finished.json").unlink()
    assert "Finished" in run_command("fit", *build_tiny_arguments("hpcapsule"), "--run_dir=run")
    assert_same_run(trained("hpcapsule"), "run")


def get_modification_time(path):
    return path.stat().st_mtime_ns if path.exists() else None


def restore_sigint_handler():
    """A shell's background job ignores SIGINT, and its children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def test_a_run_resumes_bit_identically_after_signals():
    command = [
        "fit",
        *build_tiny_arguments("hpcapsule"),
        "--trainer.max_epochs=8",
        "--data.steps_per_epoch=15",
    ]
    run_command(*command, "--run_dir=uninterrupted")
    last_path = Path("run/checkpoints/last.ckpt")
    environment = os.environ | {
        "OMP_NUM_THREADS": str(torch.get_num_threads()),
        "PYTHONPATH": str(support.REPOSITORY),
    }
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        previous_time = get_modification_time(last_path)
        with support.start_command(
            *command,
            "--run_dir=run",
            module="tests.shortened",
            env=environment,
            preexec_fn=restore_sigint_handler,
        ) as process:
            while get_modification_time(last_path) == previous_time:
                assert process.poll() is None, process.stdout.read()
                time.sleep(0.005)
            process.send_signal(signal_number)
            assert "Traceback" not in process.stdout.read()
        assert process.returncode != 0
        assert not Path("run/finished.json").exists()
    run_command(*command, "--run_dir=run")
    assert_same_run("uninterrupted", "run")


def test_a_run_that_times_out_is_unfinished_and_resumes_exactly(monkeypatch):
    command = ["fit", *build_tiny_arguments("hpcapsule"), "--trainer.max_time=00:01:00:00"]
    command += ["--trainer.log_every_n_steps=2"]
    run_command(*command, "--run_dir=uninterrupted")
    check_time_remaining = Timer._check_time_remaining

    def check_with_advanced_clock(timer, trainer):
        timer._offset = 3600 * (trainer.global_step >= timeout_step)
        check_time_remaining(timer, trainer)

    for timeout_step in (2, 4, 6):  # noqa: B007 (the patched method reads it)
        with monkeypatch.context() as patch:
            patch.setattr(Timer, "_check_time_remaining", check_with_advanced_clock)
            assert "Stopped before the end" in run_command(*command, "--run_dir=run")
        assert "unfinished" in get_error_message("test", "--run_dir=run")
    assert "Finished" in run_command(*command, "--run_dir=run")
    assert_same_run("uninterrupted", "run")


def test_early_stopping_starts_stage_two_and_resumes_exactly():
    command = ["fit", *build_tiny_arguments("hpcapsule"), "--trainer.max_epochs=20"]
    command += ["--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=val/loss"]
    command += ["--trainer.callbacks.patience=1", "--trainer.callbacks.min_delta=1e6"]
    assert "Finished" in run_command(*command, "--run_dir=uninterrupted")
    assert [row["stage"] for row in read_csv("uninterrupted/metrics.csv")] == ["1", "1", "2", "2"]
    run_until_disk_full([*command, "--run_dir=run"], 3)
    run_command(*command, "--run_dir=run")
    assert_same_run("uninterrupted", "run")


def test_resuming_identifies_the_data_by_content_not_by_path():
    Path("faces").mkdir()
    command = ["fit", *build_tiny_arguments("mvp"), *support.write_noise_dataset(Path("faces"))]
    run_command(*command, "--run_dir=uninterrupted")
    run_until_disk_full(command, 2)
    (run,) = Path("runs").glob("*/*")
    shutil.copytree("faces", "moved")
    Image.effect_noise((8, 8), 50).save("faces/0.png")
    for run_directory in (run, "uninterrupted"):
        assert "data have changed" in get_error_message(*command, "--run_dir", run_directory)
    run_command(*command, "--data.root=moved")
    assert_same_run("uninterrupted", run)
    assert RunDirectory(run).read_settings()["data"]["root"] == os.path.abspath("moved")


def test_a_command_that_names_its_own_callback_resumes_without_a_config():
    stopper = "--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=val/loss"
    command = ["fit", *build_tiny_arguments("hpcapsule")[2:], *stopper, "--run_dir=run"]
    run_until_disk_full(command, 2)
    assert "If you trust it" in get_error_message("fit", "--run_dir=run")
    run_command(*command)
    assert RunDirectory(Path("run")).is_finished


def test_divergence_stops_the_run_and_keeps_the_last_finite_checkpoint(monkeypatch):
    is_training_call, balance = [], losses.compute_balance_loss

    def diverge_at_step_six(visibility):
        is_training_call.append(torch.is_grad_enabled())
        return balance(visibility) * (torch.nan if sum(is_training_call) == 6 else 1)

    monkeypatch.setattr(losses, "compute_balance_loss", diverge_at_step_six)
    message = get_error_message("fit", *build_tiny_arguments("hpcapsule"), "--run_dir=run")
    assert "not finite" in message
    assert "last.ckpt" in message
    checkpoint = checkpoints.read_checkpoint(Path("run/checkpoints/last.ckpt"))
    assert checkpoint["faceparts"]["steps"] == 4
    assert all(weights.isfinite().all() for weights in checkpoint["state_dict"].values())


@pytest.mark.parametrize("config", ["hpcapsule", "mvp"])
def test_two_ranks_end_with_the_same_state(config):
    spy = "--trainer.callbacks+=tests.rank_spy.RankSpy"
    devices = ["--trainer.devices=2", "--trainer.accelerator=cpu"]
    environment = os.environ | {"PYTHONPATH": str(support.REPOSITORY), "MASTER_ADDR": "127.0.0.1"}
    with support.start_command(
        "fit", *build_tiny_arguments(config), *devices, spy, env=environment
    ) as process:
        output = process.stdout.read()
    assert process.returncode == 0, output
    assert output.count("Data: rendered") == 1
    assert "UserWarning" not in output
    first, second = (torch.load(f"rank{rank}.pt") for rank in range(2))
    assert not torch.equal(first.pop("images"), second.pop("images"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert len(list(Path("runs").glob("*/*"))) == 1
    run_command("test", "--out=one.json")
    run_command("test", *devices, "--out=two.json")
    assert support.read_json("one.json") == support.read_json("two.json")
