"""`predict` into a directory that holds an earlier run."""

import json
import os
import shutil
from pathlib import Path

import pytest

from faceparts.inference import transaction
from faceparts.inference.writers import PartsWriter
from faceparts.io.locks import acquire_lock
from tests.support import composite_faces, get_error_message, read_csv, run_command

USER_FILES = {"notes.txt": b"1", "parts/sub/mine.png": b"2", "parts/sub/a.png.png": b"edited"}
SCORES = {"format": 1, "method": "out", "dataset": "folder", "split": "", "controls": {}}
SCORES |= {"metrics": {"ncd": 1.0}}


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    """Holds two inputs, `in` and `b.png`, and a run on each: `out` and `second`."""
    root = tmp_path_factory.mktemp("reference")
    (root / "in/sub").mkdir(parents=True)
    composite_faces((320, 160), (1, 96, (10, 30)), (4, 110, (150, 20))).save(root / "in/sub/a.png")
    composite_faces((200, 160), (1, 96, (10, 30))).save(root / "b.png")
    run_command("predict", root / "in", "--out", root / "out")
    run_command("predict", root / "b.png", "--out", root / "second")
    return root


@pytest.fixture(autouse=True)
def earlier_run(reference_directory, tmp_path):
    shutil.copytree(reference_directory, tmp_path, dirs_exist_ok=True)


def read_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_user_files():
    for name, content in USER_FILES.items():
        Path("out", name).write_bytes(content)


def test_second_run_leaves_only_its_own_files_and_the_users():
    write_user_files()
    run_command("predict", "b.png", "--out=out")
    assert read_files("out") == read_files("second") | USER_FILES
    assert not Path("out/overlays/sub").exists()


def test_model_of_another_task_removes_the_earlier_directories(trained):
    run_command("predict", "b.png", "--out=out", "--run_dir", trained("mvp"))
    assert not Path("out/parts").exists()
    run_command("predict", "b.png", "--out=out")
    assert not any(Path("out", name).exists() for name in ("views", "embeddings.npy"))


def test_symlinked_subdirectory_stays_a_symlink():
    Path("out/parts").rename("elsewhere")
    Path("out/parts").symlink_to(Path("elsewhere").absolute())
    run_command("predict", "b.png", "--out=out")
    assert read_files("elsewhere") == read_files("second/parts")


@pytest.mark.parametrize("name", ["predictions.csv", "parts/sub/a.png.face2.png"])
def test_edited_file_is_never_overwritten(name):
    Path("out", name).write_text("mine")
    expected = read_files("out")
    assert "was edited" in get_error_message("predict", "in", "--out=out")
    assert read_files("out") == expected


def test_file_created_during_the_run_is_never_overwritten(monkeypatch):
    expected = read_files("out") | {"parts/b.png.png": b"mine"}
    monkeypatch.setattr(
        PartsWriter, "finish", lambda _: Path("out/parts/b.png.png").write_text("mine")
    )
    assert "not from `predict`" in get_error_message("predict", "b.png", "--out=out")
    assert read_files("out") == expected


def test_corrected_table_is_used_and_preserved():
    table = Path("out/predictions.csv")
    corrected = "".join(table.read_text().splitlines(keepends=True)[:2])
    table.write_text(corrected)
    run_command("predict", "in", "--out=out", "--boxes", table)
    assert len(read_csv(table)) == 1
    assert Path("out/corrected-1.csv").read_text() == corrected
    assert not list(Path("out").rglob("*.face2.*"))


def test_scores_of_replaced_masks_are_marked_stale():
    names = ["results.json", "results-0123abcd.json", "parts/results.json"]
    content = json.dumps(SCORES).encode()
    for name in names:
        Path("out", name).write_bytes(content)
    assert "results.json.stale-1" in run_command("predict", "b.png", "--out=out")
    assert read_files("out") == read_files("second") | {f"{n}.stale-1": content for n in names}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("results.json", {"mine": 1}),
        ("results.json", SCORES | {"checkpoint": {}}),
        ("baseline.json", SCORES),
    ],
)
def test_other_results_are_left_unchanged(name, content):
    Path("out", name).write_text(json.dumps(content))
    run_command("predict", "b.png", "--out=out")
    assert json.loads(Path("out", name).read_text()) == content


def test_failed_run_leaves_the_earlier_one_intact(monkeypatch):
    expected = read_files("out")
    Path("bad.jpg").write_text("x")
    assert "No input could be read" in get_error_message("predict", "bad.jpg", "--out=out")

    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(PartsWriter, "finish", interrupt)
    get_error_message("predict", "b.png", "--out=out")
    assert read_files("out") == expected


def crash_while_publishing(monkeypatch, applied_move_count):
    """Leaves `out` as a power failure would after that many renames."""

    def commit_partially(directory, moves):
        transaction.write_journal(directory, moves)
        (directory / transaction.TRASH_DIRECTORY).mkdir()
        for source, target in moves[:applied_move_count]:
            os.rename(directory / source, directory / target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(transaction, "commit_moves", commit_partially)
        get_error_message("predict", "b.png", "--out=out")


@pytest.mark.parametrize("applied_move_count", [1, 4, -1])
def test_next_run_restores_the_earlier_one_after_a_crash(monkeypatch, applied_move_count):
    write_user_files()
    expected = read_files("out")
    crash_while_publishing(monkeypatch, applied_move_count)
    assert not Path("out/predictions.csv").exists()
    assert USER_FILES.items() <= read_files("out").items()
    Path("bad.jpg").write_text("x")
    assert "No input could be read" in get_error_message("predict", "bad.jpg", "--out=out")
    assert read_files("out") == expected


def test_file_added_after_a_crash_is_preserved(monkeypatch):
    crash_while_publishing(monkeypatch, -1)
    Path("out/parts/mine.png").write_text("mine")
    assert "recovered-1" in run_command("predict", "b.png", "--out=out")
    assert Path("out/recovered-1/parts/mine.png").read_text() == "mine"


def test_two_runs_cannot_write_concurrently():
    with acquire_lock(Path("out/.faceparts-lock")):
        assert "Another `predict`" in get_error_message("predict", "b.png", "--out=out")


def test_without_a_manifest_every_file_is_the_users():
    Path("out/.faceparts-manifest.json").unlink()
    expected = read_files("out")
    assert "not from `predict`" in get_error_message("predict", "b.png", "--out=out")
    assert read_files("out") == expected


def test_manifest_of_format_1_is_read():
    manifest = Path("out/.faceparts-manifest.json")
    entries = [json.loads(line) for line in manifest.read_text().splitlines()[1:]]
    manifest.write_text(json.dumps({"format": 1, "files": entries}))
    run_command("predict", "b.png", "--out=out")
    assert read_files("out") == read_files("second")
