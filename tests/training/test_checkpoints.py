import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import faceparts
from faceparts.migrations.checkpoints import FORMAT
from faceparts.training import checkpoints
from tests import stored, support
from tests.support import get_error_message


@pytest.fixture
def checkpoint(trained):
    return checkpoints.read_checkpoint(trained("hpcapsule") / "checkpoints/best.ckpt")


@pytest.mark.parametrize("method", stored.FORMAT_1_METHODS)
def test_format_1_checkpoints_give_their_stored_outputs(method):
    expected = np.load(stored.STORED_DIRECTORY / "expected.npz")[method]
    np.testing.assert_allclose(
        stored.compute_format1_output(stored.extract_format1_checkpoint(method, Path())),
        expected,
        atol=2e-3,
    )


def test_a_checkpoint_is_self_contained(trained, tmp_path):
    shutil.copy(trained("hpcapsule") / "checkpoints/best.ckpt", "alone.ckpt")
    support.run_command("export", "--ckpt_path=alone.ckpt", "--out=small.ckpt")
    support.run_command("test", "--ckpt_path=small.ckpt")
    assert support.read_json("results.json")["test_images"] == 32
    face = support.render_portrait().image
    assert torch.equal(
        *(faceparts.load(name).segment(face).maps for name in ("alone.ckpt", "small.ckpt"))
    )
    assert str(tmp_path.parent).encode() not in Path("alone.ckpt").read_bytes()


class CreatesDirectoryOnLoad:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("command", [["test"], ["fit"], ["predict", "a.png", "--out=out"]])
def test_code_in_a_checkpoint_never_runs(checkpoint, command):
    Path("a.png").touch()
    torch.save(checkpoint | {"extra": CreatesDirectoryOnLoad()}, "bad.ckpt")
    assert "could run code" in get_error_message(*command, "--ckpt_path=bad.ckpt")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"method": "this"},
        {"model": {"parts": {"class_path": "this.s"}}},
        {"model": {"class_path": "this.s"}},
        {"data": {"class_path": "this.s"}},
    ],
)
def test_a_module_that_a_checkpoint_names_is_never_imported(checkpoint, change):
    checkpoint["faceparts"] |= change
    torch.save(checkpoint, "bad.ckpt")
    assert get_error_message("test", "--ckpt_path=bad.ckpt")
    assert "this" not in sys.modules


def test_a_backbone_must_be_in_the_timm_registry(trained):
    checkpoint = checkpoints.read_checkpoint(trained("baselines/dff") / "checkpoints/best.ckpt")
    checkpoint["faceparts"]["model"]["backbone"] = "hf-hub:someone/something"
    torch.save(checkpoint, "bad.ckpt")
    assert "not a timm model" in get_error_message("test", "--ckpt_path=bad.ckpt")


def test_damaged_foreign_newer_and_untrained_files_are_refused(checkpoint):
    torch.save(checkpoint, "good.ckpt")
    content = Path("good.ckpt").read_bytes()
    weights = checkpoint["state_dict"]["network.decoder.bank.template_logits"].numpy().tobytes()
    for damaged in (b"", content[:-100], content.replace(weights, weights[::-1])):
        Path("bad.ckpt").write_bytes(damaged)
        assert "truncated, damaged" in get_error_message("test", "--ckpt_path=bad.ckpt")
    for change, message in (
        ({"format": FORMAT + 1}, "Upgrade"),
        ({"steps": 0}, "untrained"),
        ({"format": None}, "not made by"),
    ):
        torch.save(checkpoint | {"faceparts": checkpoint["faceparts"] | change}, "bad.ckpt")
        assert message in get_error_message("test", "--ckpt_path=bad.ckpt")
    assert "do not fit" in get_error_message("test", "--ckpt_path=good.ckpt", "--model.subparts=13")


@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_weights_open_on_any_device_whichever_backend_trained_them(trained, backend):
    checkpoint = torch.load(trained("hpcapsule") / "checkpoints/best.ckpt")
    checkpoint["faceparts"]["model"]["backend"] = backend
    torch.save(checkpoint, "moved.ckpt")
    assert faceparts.load("moved.ckpt").network.settings.backend == "auto"
