"""Settings and runs that earlier releases stored."""

from pathlib import Path

import pytest

from faceparts.io import checkpoints
from faceparts.migrations import settings
from tests import stored, support
from tests.support import read_csv, read_json, run_command


def test_stored_settings_are_renamed_dropped_and_filled_with_the_old_behaviour(monkeypatch):
    monkeypatch.setitem(settings.REMOVED, "data", ("gone",))
    monkeypatch.setitem(settings.ADDED, "mine", {"new": 0, "newer": 0})
    old = {"model": {"new": 5}, "data": {"turn": 3, "gone": 1}}
    upgraded = settings.migrate_settings(old, "mine")
    assert (upgraded["model"], upgraded["data"]["rotation"]) == ({"new": 5, "newer": 0}, 3)
    assert not upgraded["data"].keys() & {"turn", "gone"}


def test_a_stored_model_setting_is_renamed():
    upgraded = settings.migrate_settings({"model": {"warp_turn": 7}, "data": {}}, "scops")
    assert (upgraded["model"]["warp_rotation"], "warp_turn" in upgraded["model"]) == (7, False)


def test_stored_capsule_settings_have_ten_points():
    upgraded = settings.migrate_settings({"model": {"parts": 5}, "data": {}}, "hpcapsule")
    assert upgraded["model"]["points"] == 10


def test_an_unfinished_run_of_format_1_resumes():
    stored.extract_format1_runs()
    before = read_csv("unfinished/metrics.csv")[0]
    run_command("fit", "--run_dir=unfinished")
    assert read_csv("unfinished/metrics.csv")[0]["val/loss"] == before["val/loss"]
    assert (
        checkpoints.read_checkpoint(Path("unfinished/checkpoints/last.ckpt"))["faceparts"]["steps"]
        == 8
    )
    assert "trained on" in support.get_error_message(
        "test", "--run_dir=unfinished", "--data.test_share=0.9"
    )


def test_finished_runs_of_format_1_can_be_compared_and_tested():
    stored.extract_format1_runs()
    before = read_json("pixels0/results.json")
    assert f"{before['metrics']['rank1_mean']:.2f} ± 0.00" in run_command(
        "compare", "pixels0", "pixels1"
    )
    assert "already finished" in run_command("fit", "--run_dir=pixels0")
    assert "already finished" in run_command(
        "fit", *support.build_tiny_arguments("baselines/pixels"), "--run_dir=pixels0"
    )
    assert "trained on" in support.get_error_message(
        "test", "--run_dir=pixels0", "--data.val_share=0.8", "--data.score_on=val"
    )
    run_command("test", "--run_dir=pixels0")
    assert [path.name for path in Path("pixels0").glob("results*")] == ["results.json"]
    retested = read_json("pixels0/results.json")
    assert retested["split"] == before["split"]
    assert retested["metrics"]["rank1_mean"] == pytest.approx(
        before["metrics"]["rank1_mean"], abs=1
    )
