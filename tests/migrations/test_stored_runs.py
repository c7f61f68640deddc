"""Run directories, exports and predictions of format 2 still open, test and resume."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import faceparts
from tests import stored, support
from tests.stored import measurements
from tests.stored.subclass import HPCapsuleWithHead

PARTS_RUNS = [
    *("hpcapsule", "hpcapsule-blended", "hpcapsule-gpu", "hpcapsule-photos"),
    *("hpcapsule-detail", "hpcapsule-kmeans", "subclass", "shipped-recipe", "shipped-photos"),
    *("paper-hpcapsule", "paper-hpcapsule-anchored", "paper-hpcapsule-kmeans"),
    *("scops", "scops-grouped", "scops-photos", "dff", "dinov2"),
]
VIEWS_RUNS = [
    *("mvp", "paper-mvp", "mvp-photos", "shipped-mvp-recipe"),
    *("cnn", "cnn-photos", "fip", "mtl", "pixels", "svr", "lbp", "landmark_lbp", "local_contrast"),
]
FINISHED_RUNS = PARTS_RUNS + VIEWS_RUNS
UNFINISHED_RUNS = [
    *("hpcapsule-stage1", "hpcapsule-stage2", "hpcapsule-photos", "hpcapsule-blended"),
    *("paper-hpcapsule", "subclass", "mvp", "paper-mvp", "mvp-photos", "scops", "cnn"),
]
ONE_RUN_PER_METHOD = ["hpcapsule", "mvp", "scops", "dff", "cnn", "lbp"]
SUBCLASS_OPTION = "--method=tests.stored.subclass.HPCapsuleWithHead"


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    """The extracted archive. Tests must not modify it."""
    return stored.extract_format2_archive(tmp_path_factory.mktemp("format2"))


@pytest.fixture
def copy_from_archive(archive_directory):
    """Returns a function that copies a stored directory to the same relative path."""
    return lambda path: Path(shutil.copytree(archive_directory / path, path))


def get_method_options(run_name):
    return [SUBCLASS_OPTION] if run_name == "subclass" else []


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def assert_stored_outputs(model, archive_directory, run_name, outputs_name):
    description = support.read_json(archive_directory / f"expected/{run_name}.json")
    crops = np.load(archive_directory / "inputs/crops.npy")
    outputs = measurements.compute_outputs(model, crops, description)
    assert model.method == description["method"]
    with np.load(archive_directory / f"expected/{outputs_name}.npz") as expected_outputs:
        assert outputs.keys() == set(expected_outputs)
        for name, expected in expected_outputs.items():
            # The probe amplifies rounding errors in its input.
            tolerance = (2e-3 if name == "landmarks" else 1e-4) * np.abs(expected).max()
            np.testing.assert_allclose(outputs[name], expected, atol=tolerance, err_msg=name)


def test_every_stored_run_is_listed(archive_directory):
    for directory, names in (("finished", FINISHED_RUNS), ("unfinished", UNFINISHED_RUNS)):
        assert {path.name for path in (archive_directory / directory).iterdir()} == set(names)


@pytest.mark.parametrize("run_name", FINISHED_RUNS)
def test_finished_run_gives_stored_outputs(run_name, archive_directory):
    """The outputs include the landmarks of every run that has a probe file."""
    model = faceparts.load(archive_directory / "finished" / run_name)
    assert_stored_outputs(model, archive_directory, run_name, run_name)


@pytest.mark.parametrize("suffix", ["", "-half"])
@pytest.mark.parametrize("run_name", ["hpcapsule", "mvp"])
def test_export_gives_stored_outputs(run_name, suffix, archive_directory):
    model = faceparts.load(archive_directory / f"exports/{run_name}{suffix}.ckpt")
    assert_stored_outputs(model, archive_directory, run_name, f"export-{run_name}{suffix}")


def test_new_export_of_stored_run_keeps_outputs_and_probe(archive_directory):
    support.run_command(
        "export", "--run_dir", archive_directory / "finished/hpcapsule", "--out=exported.ckpt"
    )
    model = faceparts.load("exported.ckpt")
    assert_stored_outputs(model, archive_directory, "hpcapsule", "hpcapsule")


@pytest.mark.parametrize(
    ("run_name", "module_class"),
    [
        ("hpcapsule", faceparts.HPCapsule),
        ("paper-hpcapsule", faceparts.HPCapsule),
        ("subclass", HPCapsuleWithHead),
        ("mvp", faceparts.MVP),
        ("paper-mvp", faceparts.MVP),
    ],
)
def test_load_from_checkpoint_gives_stored_outputs(run_name, module_class, archive_directory):
    path = archive_directory / f"finished/{run_name}/checkpoints/best.ckpt"
    module = module_class.load_from_checkpoint(path)
    crops = np.load(archive_directory / "inputs/crops.npy")
    with np.load(archive_directory / f"expected/{run_name}.npz") as outputs, torch.no_grad():
        if module_class is faceparts.MVP:
            actual, expected = module(measurements.resize_crops(crops, 16, 1)), outputs["embedding"]
        else:
            actual = module(measurements.resize_crops(crops, 32, 3)).maps[..., ::2, ::2]
            expected = outputs["maps"]
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_subclass_restores_its_settings_and_layer(archive_directory):
    path = archive_directory / "finished/subclass/checkpoints/best.ckpt"
    module = HPCapsuleWithHead.load_from_checkpoint(path)
    assert (module.hparams["head_units"], module.hparams["head_weight"]) == (3, 0.002)
    expected = torch.load(path, weights_only=True)["state_dict"]["head.weight"]
    assert torch.equal(module.head.weight, expected)


@pytest.mark.parametrize("run_name", ONE_RUN_PER_METHOD)
def test_test_command_reproduces_stored_metrics(run_name, copy_from_archive):
    run_directory = copy_from_archive(f"finished/{run_name}")
    expected = support.read_json(run_directory / "results.json")
    support.run_command("test", "--run_dir", run_directory)
    assert [path.name for path in run_directory.glob("results*")] == ["results.json"]
    results = support.read_json(run_directory / "results.json")
    for key in ("method", "split", "data_hash", "test_images", "unseen_people"):
        assert results[key] == expected[key], key
    assert results["metrics"].keys() >= expected["metrics"].keys()
    for name, value in expected["metrics"].items():
        # nme_dl trains a network, so it depends on the CPU's precision.
        if isinstance(value, float) and name != "nme_dl":
            # Rounding can flip one of 32 discrete decisions, which is 3.1 percentage points.
            tolerance = 3.2 if name.startswith("rank1") or "connected" in name else 0.05
            assert results["metrics"][name] == pytest.approx(value, rel=0.02, abs=tolerance), name


@pytest.mark.parametrize("run_name", [*ONE_RUN_PER_METHOD, "hpcapsule-photos", "subclass"])
def test_fit_does_not_modify_finished_run(run_name, copy_from_archive):
    run_directory = copy_from_archive(f"finished/{run_name}")
    expected_files = read_files(run_directory)
    output = support.run_command("fit", "--run_dir", run_directory, *get_method_options(run_name))
    assert "already finished" in output
    assert read_files(run_directory) == expected_files


@pytest.mark.parametrize("run_names", [PARTS_RUNS, VIEWS_RUNS], ids=["parts", "views"])
def test_compare_reports_stored_metrics(run_names, archive_directory):
    run_directories = [archive_directory / "finished" / name for name in run_names]
    support.run_command("compare", *run_directories, "--out=comparison")
    report = "".join(path.read_text("utf-8") for path in Path("comparison").glob("*.md"))
    for run_directory in run_directories:
        metrics = support.read_json(run_directory / "results.json")["metrics"]
        name = next(name for name in ("ncd", "rank1_mean", "yaw_mae") if name in metrics)
        (metric_row,) = [line for line in report.splitlines() if line.startswith(f"| {name} ")]
        assert f"{metrics[name]:.2f}" in metric_row, run_directory.name


@pytest.mark.parametrize("run_name", UNFINISHED_RUNS)
def test_unfinished_run_resumes_with_optimizer_state(
    run_name, archive_directory, copy_from_archive
):
    run_directory = copy_from_archive(f"unfinished/{run_name}")
    expected = support.read_json(archive_directory / f"expected/{run_name}.resume.json")
    stored_rows = support.read_csv(run_directory / "metrics.csv")

    with measurements.record_optimizer_state() as optimizer_state:
        support.run_command("fit", "--run_dir", run_directory, *get_method_options(run_name))

    for row, expected_row in zip(optimizer_state, expected["optimizer_state"], strict=True):
        assert row == pytest.approx(expected_row, rel=1e-6, abs=0)
    assert support.read_json(run_directory / "finished.json")["steps"] == expected["final_step"]
    rows = support.read_csv(run_directory / "metrics.csv")
    assert len(rows) > len(stored_rows)
    for row, stored_row in zip(rows, stored_rows, strict=False):
        assert stored_row.items() <= row.items()
    assert int(rows[-1]["step"]) == expected["final_step"] - 1
    assert faceparts.load(run_directory).method == expected["method"]


def test_predict_replaces_only_files_in_stored_manifest(archive_directory, copy_from_archive):
    output_directory = copy_from_archive("predictions")
    photo_directory = copy_from_archive("inputs/photos")
    expected_row = support.read_csv(output_directory / "predictions.csv")[0]
    assert list(output_directory.rglob("face1.*"))
    (photo_directory / "face1.png").unlink()
    user_file = output_directory / "parts/notes.txt"
    user_file.write_text("not in the manifest")

    run_option = f"--run_dir={archive_directory / 'finished/hpcapsule'}"
    support.run_command(
        "predict", photo_directory, run_option, "--crop=none", "--out", output_directory
    )

    assert not list(output_directory.rglob("face1.*"))
    assert user_file.read_text() == "not in the manifest"
    (row,) = support.read_csv(output_directory / "predictions.csv")
    for column, expected in expected_row.items():
        if expected.lstrip("-").replace(".", "", 1).isdigit():
            assert float(row[column]) == pytest.approx(float(expected), abs=0.1), column
        else:
            assert row[column] == expected, column
