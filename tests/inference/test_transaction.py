import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from faceparts.inference import transaction
from faceparts.inference.transaction import TRASH_DIRECTORY
from tests.support import REPOSITORY

COMMIT_SCRIPT = """
import json, pathlib
from faceparts.inference import transaction
transaction.commit_moves(pathlib.Path("out"), json.loads(pathlib.Path("moves.json").read_text()))
"""


def create_files(file_count):
    """Creates old files in out/ and new ones in out/new/, and returns the moves that swap them."""
    Path("out/new").mkdir(parents=True)
    names = [f"{index}.txt" for index in range(file_count)]
    for name in names:
        Path("out", name).write_text("old")
        Path("out/new", name).write_text("new")
    return [(n, f"{TRASH_DIRECTORY}/{n}") for n in names] + [(f"new/{n}", n) for n in names]


def read_contents(directory="out"):
    return [path.read_text() for path in Path(directory).glob("*.txt")]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline


@pytest.mark.parametrize("applied_move_count", range(7))
def test_roll_back_undoes_any_prefix_of_the_moves(applied_move_count):
    directory, moves = Path("out"), create_files(3)
    transaction.write_journal(directory, moves)
    (directory / TRASH_DIRECTORY).mkdir()
    for source, target in moves[:applied_move_count]:
        os.rename(directory / source, directory / target)
    transaction.roll_back(directory)
    assert (read_contents(), read_contents("out/new")) == (["old"] * 3, ["new"] * 3)
    assert not transaction.is_pending(directory)


def test_failed_move_rolls_back_and_is_reported():
    moves = [*create_files(3), ("missing.txt", "other.txt")]
    with pytest.raises(OSError, match=r"missing\.txt"):
        transaction.commit_moves(Path("out"), moves)
    assert read_contents() == ["old"] * 3


def test_roll_back_ignores_paths_outside_the_directory():
    Path("out").mkdir()
    Path("mine.txt").touch()
    moves = [("a.txt", "../mine.txt"), ("b.txt", str(Path("mine.txt").absolute()))]
    transaction.write_journal(Path("out"), moves)
    transaction.roll_back(Path("out"))
    assert Path("mine.txt").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_commit_survives_a_signal_to_the_process_group(signal_number):
    file_count = 1000
    Path("moves.json").write_text(json.dumps(create_files(file_count)))
    with subprocess.Popen(
        [sys.executable, "-c", COMMIT_SCRIPT],
        env=os.environ | {"PYTHONPATH": str(REPOSITORY)},
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        wait_until(
            lambda: Path("out", TRASH_DIRECTORY).exists() or not Path("out/new/0.txt").exists()
        )
        os.killpg(process.pid, signal_number)
    wait_until(lambda: not transaction.is_pending(Path("out")))
    assert read_contents() == ["new"] * file_count
