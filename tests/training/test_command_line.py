"""The settings that are looked up before LightningCLI parses a command."""

from pathlib import Path

import pytest

from faceparts.errors import UserError
from faceparts.training.command_line import CommandLine
from faceparts.training.experiment import Experiment
from tests.support import get_error_message


@pytest.mark.parametrize(
    "argv",
    [
        ["--model.samples", "7", "--config", "mvp", "-c", "mine.yaml"],
        ["--config=mvp", "--model.samples=7", "--config=mine.yaml"],
    ],
)
def test_flags_override_configs_in_any_position(argv):
    Path("mine.yaml").write_text("model: {samples: 5, view_units: 4}")
    model = Experiment("fit", argv).config.model
    assert (model.samples, model.view_units) == (7, 4)


def test_a_later_null_resets_a_setting():
    Path("scratch.yaml").write_text("init_ckpt: null")
    assert CommandLine(["--config=hpcapsule-photos"]).get_setting("init_ckpt") == "shipped"
    for reset in ("--config=scratch.yaml", "--init_ckpt=null"):
        assert CommandLine(["--config=hpcapsule-photos", reset]).get_setting("init_ckpt") is None


def test_a_run_is_named_after_the_config_that_selects_its_method():
    assert CommandLine(["--config=paper/mvp", "--config=wandb"]).recipe_name == "paper-mvp"
    assert CommandLine(["--method=mvp"]).recipe_name == "mvp"


@pytest.mark.parametrize("flag", ["--meth=mvp", "--data.turn=9", "--config"])
def test_an_abbreviated_removed_or_incomplete_flag_is_refused(flag):
    assert flag.partition("=")[0].lstrip("-") in get_error_message("fit", flag)


def test_a_cached_parser_keeps_no_state_from_earlier_commands(capsys):
    first = Experiment("fit", ["--config=baselines/pixels"])
    expected = first.dump_config()
    changed = Experiment("fit", ["--config=baselines/lbp", "--data.image_size=16"])
    repeated = Experiment("fit", ["--config=baselines/pixels"])
    assert first.parser is changed.parser is repeated.parser
    assert repeated.dump_config() == expected != changed.dump_config()

    with pytest.raises(UserError, match="image_size"):
        Experiment("fit", ["--config=baselines/pixels", "--print_config", "--data.image_size=x"])
    assert Experiment("fit", ["--config=baselines/pixels"]).dump_config() == expected
    assert not capsys.readouterr().out
