"""A user's own classes train and test, and only the user's command imports them."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

import faceparts as package
from faceparts.training.experiment import Experiment
from tests import support
from tests.support import build_tiny_arguments, get_error_message, read_csv, read_json, run_command

USER_MODULE = """
import torch
import faceparts

class Mine(faceparts.HPCapsule):
    def __init__(self, mine_weight: float = 0.5, **settings):
        super().__init__(**settings)

    def loss_terms(self, batch):
        return super().loss_terms(batch) | {"mine": self.network.bank.templates.mean()}

class Bare(faceparts.HPCapsule):
    pass

class WithFiles(faceparts.MVP):
    def __init__(self, labels: str, prior: str | None = None, **settings):
        super().__init__(**settings)
        self.stage = self.schedule = "unrelated to HP-Capsule's"
        if prior is not None:
            open(prior).close()

class WithHead(faceparts.HPCapsule):
    def __init__(self, head: type[torch.nn.Module] = torch.nn.Identity, **settings):
        super().__init__(**settings)

class Broken(faceparts.HPCapsule):
    def __init__(self, **settings):
        raise ValueError("a bug in the constructor")

def read(root, selection):
    files = sorted(path.name for path in root.glob("*.png"))
    return faceparts.Listing([faceparts.Record(file) for file in files], cropped=True)
"""
UNTRUSTED_PATH = "untrusted.Payload"


@pytest.fixture(autouse=True)
def user_modules(monkeypatch, tmp_path):
    """Writes `mine`, and a module `untrusted` that no test may import."""
    (tmp_path / "mine.py").write_text(USER_MODULE)
    (tmp_path / "untrusted.py").write_text("class Payload: pass")
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    yield
    sys.modules.pop("mine", None)
    assert sys.modules.pop("untrusted", None) is None


def test_user_code_is_recorded_and_imported_only_when_named():
    support.write_noise_dataset(Path())
    flags = ["--method=mine.Mine", "--data.dataset=mine.read"]
    settings = ["--data.root=.", "--model.mine_weight=2"]
    run_command("fit", *build_tiny_arguments("hpcapsule"), *flags, *settings, "--run_dir=run")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["method"], config["model"]["mine_weight"]) == ("mine.Mine", 2)
    assert read_csv("run/metrics.csv")[-1]["train/mine"]

    del sys.modules["mine"]
    package.load("run")
    run_command("export", "--run_dir=run", "--out=shared.ckpt")
    run_command("compare", "run")
    assert "--data.dataset mine.read" in get_error_message("test", "--run_dir=run")
    assert "names code to import" in get_error_message("fit", "--run_dir=run")
    with pytest.raises(package.UserError, match="imports nothing"):
        package.FacesDataModule.load_from_checkpoint("shared.ckpt")
    assert "mine" not in sys.modules

    assert "already finished" in run_command("fit", "--run_dir=run", *flags)
    assert "already finished" in run_command("fit", "--run_dir=run", "--config=run/config.yaml")
    run_command("test", "--run_dir=run", *flags)
    results = read_json("run/results.json")
    assert results["checkpoint"]["class"] == "mine.Mine"
    assert results["settings"]["model"]["mine_weight"] == 2


def test_a_subclass_without_a_constructor_takes_the_base_settings():
    assert "Finished" in run_command(
        "fit", *build_tiny_arguments("hpcapsule"), "--method=mine.Bare"
    )


def test_a_wrong_class_or_setting_is_refused():
    assert "mien_weight" in get_error_message("fit", "--method=mine.Mine", "--model.mien_weight=2")
    assert "could not be imported" in get_error_message("fit", "--method=mine.Absent")
    assert "must be a class" in get_error_message("fit", "--method=mine.read")
    assert "must be a subclass" in get_error_message("fit", "--method=torch.nn.ReLU")


def test_an_error_in_a_users_constructor_keeps_its_traceback():
    with pytest.raises(ValueError, match="a bug in the constructor"):
        run_command("fit", "--method=mine.Broken")


def test_an_export_without_a_subclasss_paths_still_tests():
    Path("clinic.npy").touch()
    method = "--method=mine.WithFiles"
    paths = "--model.labels=/clinic/labels.csv", "--model.prior=clinic.npy"
    run_command("fit", *build_tiny_arguments("mvp"), method, *paths, "--run_dir=run")
    run_command("export", "--run_dir=run", "--out=shared.ckpt")
    assert b"clinic" not in Path("shared.ckpt").read_bytes()
    Path("clinic.npy").unlink()
    run_command("test", "--ckpt_path=shared.ckpt", method)
    settings = read_json("results.json")["settings"]["model"]
    assert (settings["labels"], settings["prior"]) == ("", None)


@pytest.mark.parametrize("name", ["encoder", "grouping"])
@pytest.mark.parametrize(
    "command",
    [
        ["test", "--ckpt_path"],
        ["fit", "--ckpt_path"],
        ["fit", "--config=hpcapsule", "--data.image_size=32", "--init_ckpt"],
        ["fit", "--config=hpcapsule", "--data.image_size=32", "--stage1_ckpt"],
    ],
    ids=["test", "ckpt_path", "init_ckpt", "stage1_ckpt"],
)
def test_a_component_that_a_checkpoint_names_needs_its_flag(trained, command, name):
    checkpoint = torch.load(trained("hpcapsule") / "checkpoints/last.ckpt")
    checkpoint["faceparts"]["model"][name] = UNTRUSTED_PATH
    torch.save(checkpoint, "stored.ckpt")
    assert f"add --model.{name} {UNTRUSTED_PATH}" in get_error_message(*command, "stored.ckpt")


def test_a_stored_string_is_not_imported_for_a_parameter_that_takes_a_class(trained):
    record = torch.load(trained("hpcapsule") / "checkpoints/last.ckpt")["faceparts"]
    record["own_settings"] = {"head": UNTRUSTED_PATH}
    with pytest.raises(package.UserError, match=f"add --model.head {UNTRUSTED_PATH}"):
        Experiment("test", ["--method=mine.WithHead"], record)
    experiment = Experiment(
        "test", ["--method=mine.WithHead", "--model.head=torch.nn.ReLU"], record
    )
    assert experiment.config.model.head is torch.nn.ReLU


@pytest.mark.parametrize(
    ("section", "settings", "expected"),
    [
        ("model", {"encoder": UNTRUSTED_PATH}, f"--model.encoder {UNTRUSTED_PATH}"),
        ("model", {"grouping": UNTRUSTED_PATH}, f"--model.grouping {UNTRUSTED_PATH}"),
        ("model", {"head": UNTRUSTED_PATH}, "--config run/config.yaml"),
        ("model", {"head": {"class_path": UNTRUSTED_PATH}}, "--config run/config.yaml"),
        ("trainer", {"profiler": UNTRUSTED_PATH}, "--config run/config.yaml"),
        (None, {"config": "other"}, "--config run/config.yaml"),
    ],
)
def test_a_run_directory_does_not_choose_what_is_imported(trained, section, settings, expected):
    config = yaml.safe_load((trained("hpcapsule") / "config.yaml").read_text())
    (config[section] if section else config).update(settings)
    shutil.copytree(trained("hpcapsule"), "run")
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    assert expected in get_error_message("fit", "--run_dir=run", "--method=mine.WithHead")
