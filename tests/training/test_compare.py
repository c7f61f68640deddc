import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from faceparts.io.checkpoints import KEY
from tests.support import get_error_message, read_csv, read_json, run_command


@pytest.fixture(scope="module")
def tested_run(trained, tmp_path_factory):
    directory = Path(shutil.copytree(trained("mvp"), tmp_path_factory.mktemp("compare") / "run"))
    run_command("test", "--run_dir", directory, "--wandb.mode=disabled")
    return directory


def set_value(document, dotted_key, value):
    *sections, key = dotted_key.split(".")
    for section in sections:
        document = document[section]
    document[key] = value


def edit_config(name, dotted_key, value):
    path = Path("runs", name, "config.yaml")
    set_value(config := yaml.safe_load(path.read_text()), dotted_key, value)
    path.write_text(yaml.safe_dump(config))


def edit_results(name, dotted_key, value):
    path = Path("runs", name, "results.json")
    set_value(results := read_json(path), dotted_key, value)
    path.write_text(json.dumps(results))


@pytest.fixture(autouse=True)
def runs(tested_run):
    """Two seeds of one setting, with rank-1 10 and 14, and one of another, with 30."""
    for name, seed, sample_count, rank1 in (("a", 0, 3, 10), ("b", 1, 3, 14), ("=c", 0, 7, 30)):
        shutil.copytree(tested_run, f"runs/{name}")
        edit_config(name, "seed_everything", seed)
        edit_config(name, "model.samples", sample_count)
        edit_results(name, "settings.model.samples", sample_count)
        edit_results(name, "metrics.rank1_mean", rank1)


def compare_seeds():
    """Compares the runs a and b, and returns the CSV rows of their validation loss."""
    run_command("compare", "runs/a", "runs/b", "--out=out")
    return [row for row in read_csv("out/compare.csv") if row["metric"] == "val/loss"]


def assert_separated_by(key):
    first, second = compare_seeds()
    assert first[key] != second[key]


def test_seeds_are_averaged_and_only_differing_settings_are_shown():
    output = run_command("compare", "runs/a", "runs/b", "runs/=c", "runs/a", "--out=out")
    assert "12.00 ± 2.83" in output
    assert "control/chance/rank1_mean" in output
    setting_names = [word for word in output.split() if word.startswith(("model.", "data."))]
    assert setting_names == ["model.samples"]
    rows = [row for row in read_csv("out/compare.csv") if row["metric"] == "rank1_mean"]
    assert [(r["mean"], r["std"], r["seeds"], r["model.samples"]) for r in rows] == [
        ("12.0", "2.8284", "2", "3"),
        ("30.0", "", "1", "7"),
    ]
    assert "12.00 ± 2.83" in run_command("compare", "runs", "--out=out")


def test_other_data_unfinished_runs_and_repeated_seeds_are_not_averaged():
    edit_results("b", "data_hash", "other")
    Path("runs/=c/finished.json").unlink()
    shutil.copytree("runs/a", "runs/copy")
    output = run_command("compare", "runs")
    assert "±" not in output.replace("mean ± std", "")
    assert "scored on different images" in output
    assert "=c is unfinished" in output
    assert "30.00" not in output


@pytest.mark.parametrize("key", ["continued_from", "stage1_ckpt", "init_ckpt"])
def test_initial_checkpoints_are_compared_by_content(key):
    for file_name, content in (("x.ckpt", "x"), ("copy.ckpt", "x"), ("y.ckpt", "y")):
        Path(file_name).write_text(content)
    edit_config("a", key, "x.ckpt")
    assert_separated_by(key)
    edit_config("b", key, "y.ckpt")
    assert_separated_by(key)
    edit_config("b", key, "copy.ckpt")
    assert [row["seeds"] for row in compare_seeds()] == ["2"]


def test_replaced_or_deleted_initial_checkpoint_separates_runs():
    Path("x.ckpt").write_text("replaced after run a")
    for name in "ab":
        edit_config(name, "continued_from", "x.ckpt")
    os.utime("runs/a/config.yaml", (0, 0))
    assert_separated_by("continued_from")
    Path("x.ckpt").unlink()
    assert len(compare_seeds()) == 2
    assert "runs/b started from x.ckpt, which is missing" in Path("out/compare.md").read_text()


def test_runs_from_the_shipped_weights_are_averaged():
    for name in "ab":
        edit_config(name, "init_ckpt", "shipped")
        os.utime(f"runs/{name}/config.yaml", (0, 0))  # as if the package had been reinstalled
    assert [row["seeds"] for row in compare_seeds()] == ["2"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("data.dataset", "folder"),  # trained on other data, and tested on the same
        ("model.subclass_setting", 1),  # which the other config lacks
        ("trainer.strategy", {"class_path": "mine.Strategy"}),
    ],
)
def test_training_settings_separate_runs(key, value):
    edit_config("b", key, value)
    assert_separated_by(key)


@pytest.mark.parametrize(
    ("key", "value", "column"),
    [
        ("code", "other", "test code"),
        ("checkpoint.file", "last.ckpt", "test checkpoint"),
        ("settings.model.samples", 9, "test model.samples"),
        ("settings.trainer.limit_test_batches", 1, "test trainer.limit_test_batches"),
    ],
)
def test_test_conditions_separate_runs(key, value, column):
    edit_results("b", key, value)
    assert_separated_by(column)


def test_training_data_separate_untested_runs():
    for name in "ab":
        Path(f"runs/{name}/results.json").unlink()
    assert [row["seeds"] for row in compare_seeds()] == ["2"]
    checkpoint = torch.load(path := "runs/b/checkpoints/best.ckpt", weights_only=True)
    checkpoint[KEY]["data_hash"] = "other"
    torch.save(checkpoint, path)
    assert_separated_by("training data")


def test_run_without_a_checkpoint_is_listed_and_other_configs_are_not():
    Path("runs/crashed").mkdir()
    shutil.copy("runs/a/config.yaml", "runs/crashed")
    Path("runs/config.yaml").write_text("model: {samples: 2}")
    Path("runs/a/wandb/files").mkdir(parents=True)
    Path("runs/a/wandb/files/config.yaml").write_text("wandb_version: 1")
    assert "runs/crashed is unfinished" in run_command("compare", "runs", "--out=out")
    names = {name for row in read_csv("out/compare.csv") for name in row["runs"].split()}
    assert names == {"runs/a", "runs/b", "runs/=c", "runs/crashed"}


def test_symlinked_runs_are_found_once():
    shutil.move("runs/b", "elsewhere")
    Path("runs/b").symlink_to("../elsewhere")
    Path("runs/loop").symlink_to(".")
    output = run_command("compare", "runs")
    assert "12.00 ± 2.83" in output
    assert "loop" not in output


def test_non_finite_metric_is_reported():
    edit_results("b", "metrics.rank1_mean", float("nan"))
    assert "nan ± nan" in run_command("compare", "runs")


def test_run_names_are_escaped_in_notes_and_cells():
    Path("runs/a/finished.json").unlink()
    Path("runs/a").rename("=<b>*a*")
    run_command("compare", "=<b>*a*", "--out=out")
    assert r"=\<b>\*a\* is unfinished" in Path("out/compare.md").read_text()
    assert read_csv("out/compare.csv")[0]["runs"] == "'=<b>*a*"


def test_missing_run_missing_results_and_occupied_output_are_reported():
    assert "no run at nowhere" in get_error_message("compare", "runs/a", "nowhere")
    Path("runs/a/results.json").unlink()
    assert "faceparts test --run_dir runs/a" in run_command("compare", "runs/a")
    Path("compare.md").write_text("mine")
    assert "not from `compare`" in get_error_message("compare", "runs", "--out=.")
