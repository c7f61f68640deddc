"""Runs the manual's commands at a tiny size and its Python as written, and checks their results."""

import math
import re
import shlex
import sys
from functools import partialmethod
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from PIL import Image

import faceparts
from docs import tables
from docs.tables import PAGES
from faceparts.reproduce import specs
from faceparts.training.command_line import CommandLine
from tests import support

TUTORIAL = tables.DOCS / "tutorial.md"
# tests/methods/test_custom_methods.py runs this page.
CUSTOM_METHODS = tables.DOCS / "methods.md"
# These need a licensed data set, a cluster or an account, or have a test of their own.
SKIPPED_COMMANDS = (
    "/path/to/",
    "srun ",
    "wandb",
    "reproduce table",
    "--trainer.devices",
    "hpcapsule-gpu",
    ".onnx",
    "reproduce my-table",
    "reproduce fig",
)


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def find_commands(page):
    """Returns the arguments of each `faceparts` command that can run here."""
    lines = "".join(find_code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [
        shlex.split(line, comments=True)[1:]
        for line in lines
        if line.startswith("faceparts ") and not any(text in line for text in SKIPPED_COMMANDS)
    ]


def write_example_files(page):
    """A block that starts with a file's name is that file."""
    for block in find_code_blocks(page, "python") + find_code_blocks(page, "yaml"):
        if name := re.match(r"# ([\w-]+\.(py|yaml))\n", block):
            Path(name[1]).write_text(block)


@pytest.fixture
def user_files(tmp_path):
    support.write_labelled_dataset(tmp_path / "faces", people=12)
    Path("photos").mkdir()
    for index, name in enumerate(("me.jpg", "you.jpg", "photos/a.jpg")):
        support.render_portrait(index + 1).image.save(name)
    yield
    sys.modules.pop("mine", None)


def get_option(arguments, name):
    return arguments[arguments.index(name) + 1]


def check_fit(arguments, output):
    run_directory = Path(re.search(r"Finished: (.*)", output)[1])
    losses = [row["train/loss"] for row in support.read_csv(run_directory / "metrics.csv")]
    assert all(math.isfinite(float(loss)) for loss in losses if loss)
    assert any(losses)
    assert faceparts.load(run_directory).image_size in (16, 32, 64)


def check_results(arguments, output):
    results = support.read_json(re.search(r"Wrote (.*)", output)[1])
    scores = [value for value in results["metrics"].values() if not isinstance(value, dict)]
    assert len(scores) > 1
    assert all(map(math.isfinite, scores))
    assert results["controls"]
    assert results["scored_on"] == ("val" if "val" in arguments else "test")


def check_predict(arguments, output):
    directory = Path(get_option(arguments, "--out"))
    rows = support.read_csv(directory / "predictions.csv")
    assert {row["status"] for row in rows} == {"ok"}
    labels_or_views = np.asarray(Image.open(directory / (rows[0].get("parts") or rows[0]["views"])))
    assert labels_or_views.max() > labels_or_views.min()


def check_export(arguments, output):
    sources = get_option(arguments, "--run_dir"), get_option(arguments, "--out")
    torch.testing.assert_close(*(faceparts.load(source).network.state_dict() for source in sources))


def check_prepare(arguments, output):
    rows = support.read_csv(re.search(r".*manifest.csv", output)[0])
    assert {row["split"] for row in rows} == {"train", "val", "test"}


def check_compare(arguments, output):
    assert re.search(r"val/loss +-?\d", output)


def check_reproduce(arguments, output):
    assert arguments == ["reproduce", "list"]
    assert "table2" in output


CHECKS = {
    "fit": check_fit,
    "test": check_results,
    "score": check_results,
    "predict": check_predict,
    "export": check_export,
    "prepare": check_prepare,
    "compare": check_compare,
    "reproduce": check_reproduce,
}


def run_page(page):
    write_example_files(page)
    for arguments in find_commands(page):
        if arguments[0] == "fit":
            config = [*dict(CommandLine(arguments[1:]).configs), "hpcapsule"][0]
            arguments += support.build_tiny_arguments(str(config))[2:]
            arguments.append("--trainer.log_every_n_steps=2")  # stage 2 alone has only 2 steps
        CHECKS[arguments[0]](arguments, support.run_command(*arguments))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page not in (TUTORIAL, CUSTOM_METHODS) and find_commands(page)],
    ids=lambda page: page.name,
)
def test_commands_give_valid_results(page, user_files):
    run_page(page)


def test_tutorial_trains_its_loss_and_compares_both_runs(user_files):
    run_page(TUTORIAL)
    history = support.read_csv("runs/tutorial/mirrored/metrics.csv")
    assert any(float(row["val/mirror"] or 0) > 0 for row in history)
    comparison = Path("comparison/compare.md").read_text()
    assert all(text in comparison for text in ("mirrored.Mirrored", "tutorial/plain", "nme_l_5"))


def test_make_targets_exist():
    makefile = (support.REPOSITORY / "Makefile").read_text()
    reports = {
        f"reproduce-{path.stem}" for path in (support.REPOSITORY / "configs/tables").glob("*.yaml")
    }
    for page in PAGES:
        for target in re.findall(
            r"(?:^|`)make ([a-z][\w-]*[a-z\d])(?=[ `\n])", page.read_text(), re.MULTILINE
        ):
            assert target in reports or f"\n{target}:" in makefile, (page.name, target)


def test_python_examples_pass_their_assertions(user_files):
    examples = find_code_blocks(support.REPOSITORY / "docs/python.md", "python")
    assert len(examples) >= 3
    exec("\n".join(examples), {})


def test_lightning_example_trains_and_reloads(monkeypatch):
    initialize = partialmethod(lightning.Trainer.__init__, limit_train_batches=1, accelerator="cpu")
    monkeypatch.setattr(lightning.Trainer, "__init__", initialize)
    example = find_code_blocks(support.REPOSITORY / "docs/lightning.md", "python")[0]
    namespace = {}
    exec(example.replace("people=30", "people=4, batch_size=8"), namespace)
    assert namespace["parts"].maps.shape == (2, 6, 64, 64)


def test_table_example_loads():
    write_example_files(support.REPOSITORY / "docs/experiments.md")
    assert len(specs.load_spec("my-table.yaml").rows) == 6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_tables_match_the_measurements():
    assert tables.run_cog("--check", "--diff", *PAGES) == 0, "run `make tables`"


def test_manually_edited_figure_is_detected():
    page = (tables.DOCS / "results.md").read_text()
    Path("edited.md").write_text(re.sub(r"\| \d+\.\d\d \|", "| 0.00 |", page, count=1))
    assert tables.run_cog("--check", "edited.md")


def test_equation_maps_name_existing_functions():
    references = [
        pair for page in PAGES for pair in re.findall(r"`([\w/]+\.py):(\w+)`", page.read_text())
    ]
    assert len(references) > 20
    for file, name in references:
        sources = [path.read_text() for path in (support.REPOSITORY / "faceparts").rglob(file)]
        assert any(re.search(rf"(def|class) {name}\b", source) for source in sources), (file, name)
