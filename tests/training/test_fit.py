"""`fit` with Lightning's own settings, callbacks and loggers."""

from pathlib import Path

import pytest
import torch

import faceparts as package
from faceparts import cli
from faceparts.training.experiment import Experiment
from tests.support import build_tiny_arguments, get_error_message, read_csv, read_json, run_command

LIGHTNING_OBJECTS_CONFIG = """
trainer:
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args: {monitor: val/loss, save_last: true}
    - class_path: lightning.pytorch.callbacks.RichProgressBar
    - class_path: lightning.pytorch.callbacks.LearningRateMonitor
  logger:
    class_path: lightning.pytorch.loggers.CSVLogger
    init_args: {save_dir: logs, version: 0}
"""


@pytest.mark.parametrize(
    ("method", "module_class", "data_class"),
    [
        ("hpcapsule", package.HPCapsule, package.FacesDataModule),
        ("mvp", package.MVP, package.PairsDataModule),
    ],
)
def test_a_minimal_config_and_the_classes_have_the_recipes_defaults(
    method, module_class, data_class
):
    Path("mine.yaml").write_text(f"method: {method}")
    recipe = Experiment("fit", ["--config", method]).dump_config()
    assert Experiment("fit", ["--config=mine.yaml"]).dump_config() == recipe
    assert recipe["trainer"]["max_epochs"] > 1
    assert data_class().settings == recipe["data"]
    linked = {key: v for key, v in recipe["data"].items() if key in ("image_size", "colour")}
    assert module_class().hparams == recipe["model"] | linked


def test_lightning_callbacks_and_loggers_work_from_a_config():
    Path("mine.yaml").write_text(LIGHTNING_OBJECTS_CONFIG)
    run_command("fit", *build_tiny_arguments("hpcapsule"), "--config=mine.yaml", "--run_dir=run")
    checkpoint_path = next(Path("run/callbacks").rglob("epoch=1*.ckpt"))
    run_command("test", "--ckpt_path", checkpoint_path, "--config=mine.yaml", "--out=results.json")
    last_row = read_csv("logs/lightning_logs/version_0/metrics.csv")[-1]
    expected = read_json("results.json")["metrics"]["nme_l_5"]
    assert float(last_row["test/nme_l_5"]) == pytest.approx(expected)
    assert "--config run/config.yaml" in get_error_message("fit", "--run_dir=run")


@pytest.mark.parametrize(
    "option",
    [
        "val_check_interval=0.5",
        "val_check_interval=3",
        "overfit_batches=2",
        "limit_val_batches=0",
        "num_sanity_val_steps=2",
        "deterministic=true",
    ],
)
def test_both_stages_train_with_a_trainer_option(option):
    try:
        run_command(
            "fit", *build_tiny_arguments("hpcapsule"), f"--trainer.{option}", "--run_dir=run"
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.load("run/checkpoints/best.ckpt")["state_dict"]["network.parser_trained"]
    assert Path("run/finished.json").exists()


@pytest.mark.parametrize(
    "options",
    [["val_check_interval=5"], ["val_check_interval=3", "limit_train_batches=0.5"]],
)
def test_a_validation_interval_longer_than_an_epoch_is_refused_before_the_run_starts(options):
    flags = [f"--trainer.{option}" for option in options]
    assert "val_check_interval" in get_error_message(
        "fit", *build_tiny_arguments("hpcapsule"), *flags, "--run_dir=run"
    )
    assert not Path("run").exists()


@pytest.mark.parametrize("config", ["hpcapsule", "baselines/pixels"])
def test_stochastic_weight_averaging_is_refused_where_no_checkpoint_would_hold_it(config):
    flags = "--trainer.callbacks+=StochasticWeightAveraging", "--trainer.callbacks.swa_lrs=0.01"
    assert "Use WeightAveraging" in get_error_message("fit", *build_tiny_arguments(config), *flags)


def test_fast_dev_run_writes_nothing():
    output = run_command("fit", *build_tiny_arguments("hpcapsule"), "--trainer.fast_dev_run=true")
    assert "Nothing was saved" in output
    assert not list(Path().iterdir())


def test_the_progress_bar_counts_epochs_from_one(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    cli.main(["fit", *build_tiny_arguments("mvp"), "--trainer.enable_progress_bar=true"])
    assert "Epoch 2/2" in capsys.readouterr().out
