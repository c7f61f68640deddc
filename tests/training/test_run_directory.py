"""`fit` replaces no file of the user's, and shares no directory with another run."""

import shutil
from pathlib import Path

import pytest
import yaml

from faceparts.training.run_directory import RunDirectory
from tests.support import build_tiny_arguments, get_error_message, run_command

COMMENT = "# Why each setting was chosen\n"


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def config_text(trained):
    return (trained("mvp") / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("header", "options"),
    [
        (COMMENT, ["--config=exp/config.yaml"]),
        (COMMENT, ["--model.samples=2"]),
        ("", ["--config=exp/config.yaml", "--model.samples=2"]),
        ("", ["--wandb.project=other"]),
        ("", ["--config=paper/mvp"]),
    ],
)
def test_a_users_config_in_the_run_directory_is_not_overwritten(config_text, header, options):
    Path("exp").mkdir()
    Path("exp/config.yaml").write_text(header + config_text)
    expected = read_files("exp")
    assert "would overwrite: config.yaml" in get_error_message("fit", *options, "--run_dir=exp")
    assert read_files("exp") == expected


@pytest.mark.parametrize("has_config", [False, True])
def test_a_users_metrics_file_is_not_overwritten(config_text, has_config):
    Path("exp").mkdir()
    Path("exp/metrics.csv").write_text("subject,score\n1,2\n")
    if has_config:
        Path("exp/config.yaml").write_text(config_text)
    expected = read_files("exp")
    assert "metrics.csv" in get_error_message("fit", *build_tiny_arguments("mvp"), "--run_dir=exp")
    assert read_files("exp") == expected


@pytest.mark.parametrize("name", ["finished.json", "checkpoints/best.ckpt", "previews/views.png"])
def test_a_users_file_with_the_name_of_an_output_is_not_overwritten(name):
    (path := Path("exp", name)).parent.mkdir(parents=True)
    path.write_text("mine")
    assert "would overwrite" in get_error_message(
        "fit", *build_tiny_arguments("mvp"), "--run_dir=exp"
    )
    assert read_files("exp") == {path: b"mine"}


def test_a_users_config_under_runs_is_not_taken_for_an_unfinished_run(config_text):
    (path := Path("runs/mvp/mine/config.yaml")).parent.mkdir(parents=True)
    path.write_text(COMMENT + config_text)
    assert "Finished" in run_command("fit", *build_tiny_arguments("mvp"))
    assert read_files(path.parent) == {path: (COMMENT + config_text).encode()}


def test_resuming_keeps_comments_that_the_user_added_to_the_config(trained, config_text):
    shutil.copytree(trained("mvp"), "run")
    Path("run/finished.json").unlink()
    Path("run/config.yaml").write_text(COMMENT + config_text)
    assert "Finished" in run_command("fit", "--run_dir=run")
    assert Path("run/config.yaml").read_text() == COMMENT + config_text


def test_a_run_that_failed_before_its_first_checkpoint_accepts_other_settings():
    command = [
        "fit",
        *build_tiny_arguments("mvp"),
        "--trainer.callbacks+=EarlyStopping",
        "--run_dir=run",
    ]
    assert "logged metrics are" in get_error_message(
        *command, "--trainer.callbacks.monitor=val/lost"
    )
    assert "Finished" in run_command(*command, "--trainer.callbacks.monitor=val/loss")
    (callback,) = yaml.safe_load(Path("run/config.yaml").read_text())["trainer"]["callbacks"]
    assert callback["init_args"]["monitor"] == "val/loss"


def test_two_runs_cannot_write_to_one_directory():
    with RunDirectory(Path("run")).lock():
        assert "Another `fit`" in get_error_message(
            "fit", *build_tiny_arguments("hpcapsule"), "--run_dir=run"
        )


def test_an_uncreatable_or_foreign_directory_is_refused():
    Path("file").touch()
    assert "Not a directory" in get_error_message(
        "fit", *build_tiny_arguments("hpcapsule"), "--run_dir=file/run"
    )
    Path("config.yaml").write_text("mine: 1")
    assert "not from a faceparts run" in get_error_message(
        "fit", *build_tiny_arguments("hpcapsule"), "--run_dir=."
    )
    assert Path("config.yaml").read_text() == "mine: 1"
