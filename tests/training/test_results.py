"""Results files: what they claim, and that they replace no other file."""

import shutil
from pathlib import Path

import pytest

from tests import support
from tests.support import get_error_message, read_json, run_command


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained("mvp"), "runs/mvp/first"))


def test_out_replaces_earlier_results_and_nothing_else(run):
    Path("notes.json").write_text('{"format": 1}')
    for path in (run / "checkpoints/best.ckpt", run / "config.yaml", Path("notes.json")):
        before = path.read_bytes()
        assert "not a results file" in get_error_message("test", "--out", path)
        assert "not a results file" in get_error_message(
            "score", "--parts=.", *support.TINY_PARTS, "--out", path
        )
        assert path.read_bytes() == before
    for split in ("test", "val"):
        run_command("test", "--out=mine.json", f"--data.score_on={split}")
    assert read_json("mine.json")["scored_on"] == "val"


def test_other_settings_get_a_file_of_their_own_which_records_them(run):
    run_command("test")
    before = (run / "results.json").read_bytes()
    for option in (
        "--model.synthesis=search",
        "--data.widest_yaw=30",
        "--trainer.limit_test_batches=1",
    ):
        run_command("test", option)
    assert "own results" in get_error_message(
        "test", "--data.widest_yaw=30", "--out", run / "results.json"
    )
    assert (run / "results.json").read_bytes() == before
    other_results = [read_json(path) for path in run.glob("results-*.json")]
    assert sorted(results["settings"]["data"]["widest_yaw"] for results in other_results) == [
        30,
        90,
        90,
    ]
    assert {results["checkpoint"]["steps"] for results in other_results} == {8}


def test_two_checkpoints_in_one_directory_keep_their_own_results(trained):
    for name in ("mvp", "paper/mvp", "mvp"):
        shutil.copy(trained(name) / "checkpoints/best.ckpt", "loose.ckpt")
        run_command("test", "--ckpt_path=loose.ckpt")
    assert len({read_json(p)["checkpoint"]["weights"] for p in Path().glob("results*")}) == 2
    assert len(list(Path().glob("results*"))) == 2


def test_the_terminal_explains_each_metric_in_one_screen(run):
    output = run_command("test")
    assert "images of unseen people" in output
    assert "higher is better" in output
    assert "-60°" in output
    assert len(output.splitlines()) < 32


def test_table_1s_mean_has_no_frontal_bin(tmp_path):
    data = support.write_noise_dataset(tmp_path)
    labels = Path("labels.csv").read_text().replace(",-60", ",0")  # as from a second session
    Path("labels.csv").write_text(labels)
    run_command(
        "fit", *support.build_tiny_arguments("baselines/pixels"), *data, "--data.lights=neutral"
    )
    run_command("test", "--out=results.json")
    metrics = read_json("results.json")["metrics"]
    assert "0" not in metrics["rank1_by_yaw"]
    assert metrics["rank1_mean"] == pytest.approx(sum(metrics["rank1_by_yaw"].values()) / 7)


def test_results_claim_unseen_people_only_if_the_leak_guard_ran(tmp_path):
    data = support.write_noise_dataset(tmp_path)
    run_command("fit", *support.build_tiny_arguments("baselines/pixels"), *data, "--run_dir=run")
    run_command("export", "--run_dir=run", "--out=shared.ckpt")
    for source, can_verify in (("--run_dir=run", True), ("--ckpt_path=shared.ckpt", False)):
        output = run_command("test", source, *data, "--out=scores.json")
        results = read_json("scores.json")
        assert results["leak_guard_ran"] is results["unseen_people"] is can_verify
        assert ("unseen people" in output) == can_verify
        assert ("leak guard could not run" in output) != can_verify
