import os
from pathlib import Path

import pytest
import yaml

from faceparts.training.experiment import Experiment
from tests import support
from tests.support import get_error_message

CONFIG_TEXT = "# up to ±45°\nmethod: mvp\nmodel:\n  samples: 7\n  learning_rate: 3e-4\n"


@pytest.mark.parametrize(
    "content",
    [
        CONFIG_TEXT.encode(),
        CONFIG_TEXT.encode("utf-8-sig"),
        CONFIG_TEXT.encode("utf-16"),
        CONFIG_TEXT.replace("\n", "\r\n").encode("cp1252"),
        CONFIG_TEXT.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    ],
    ids=["plain", "utf-8 with BOM", "utf-16", "windows", "no-break spaces"],
)
def test_a_config_parses_the_same_in_any_encoding(content):
    Path("mine.yaml").write_bytes(content)
    settings = Experiment("fit", ["--config=mine.yaml"]).config.model
    assert (settings.samples, settings.learning_rate) == (7, 0.0003)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{CONFIG_TEXT}model:\n  view: discrete", "`model` is given again on line 6"),
        (CONFIG_TEXT.replace("method: mvp", ""), "The method is hpcapsule"),
    ],
)
def test_an_invalid_config_is_reported_with_its_cause(text, message):
    Path("mine.yaml").write_text(text, encoding="utf-8")
    assert message in get_error_message("fit", "--config=mine.yaml")


def test_a_utf8_config_parses_the_same_in_any_locale():
    Path("mine.yaml").write_text("# é\nmethod: mvp\nwandb: {project: José Ж😀}\n", encoding="utf-8")
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    environment = os.environ | ascii_locale | {"PYTHONIOENCODING": "utf-8"}
    process = support.start_command("fit", "--config=mine.yaml", "--print_config", env=environment)
    assert yaml.safe_load(process.communicate()[0])["wandb"]["project"] == "José Ж😀"
