"""Applies a list of renames within a directory as one transaction.

No system call swaps several directory entries atomically. The renames therefore run in a detached
child process, which neither Ctrl-C nor a kill of the parent or of its process group interrupts. If
the child itself dies, as in a power failure, a journal remains, from which `roll_back` restores the
earlier state.

The child runs this file as a script, so it must import only the standard library.
"""

import errno
import json
import os
import shutil
import signal
import sys
from pathlib import Path

JOURNAL_FILE = ".faceparts-journal.json"
TRASH_DIRECTORY = ".faceparts-trash"  # deleted once the transaction has committed

Move = tuple[str, str]  # the source and the target, relative to the directory


def is_pending(directory: Path) -> bool:
    """Returns whether a transaction has started in `directory`, but not committed or rolled back."""
    return (directory / JOURNAL_FILE).exists()


def commit_moves(directory: Path, moves: list[Move]) -> None:
    """Applies all of `moves` in order, or applies none and raises OSError.

    Each target must be free once the earlier moves are applied. To delete an entry, move it into
    `TRASH_DIRECTORY`.
    """
    import subprocess  # here, because the child does not need it and should start quickly

    write_journal(directory, moves)
    command = [sys.executable, "-I", "-S", __file__, str(directory.absolute())]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as child:
        try:
            _, message = child.communicate()
        finally:
            child.wait()  # after Ctrl-C too, so that the caller's cleanup sees the final state
    if child.returncode:
        if is_pending(directory):
            roll_back(directory)
        cause = message.decode(errors="replace").strip() or f"exit status {child.returncode}"
        raise OSError(f"Cannot replace the files in {directory}: {cause}")


def write_journal(directory: Path, moves: list[Move]) -> None:
    partial_path = directory / f"{JOURNAL_FILE}.partial"
    with partial_path.open("w") as stream:
        json.dump(moves, stream)
        stream.flush()
        os.fsync(stream.fileno())
    partial_path.replace(directory / JOURNAL_FILE)


def apply_journal(directory: Path) -> None:
    """Applies the journal's moves and commits, or rolls back if a move fails."""
    try:
        for source, target in _read_journal(directory):
            _move_entry(source, target)
    except OSError:
        roll_back(directory)
        raise
    (directory / JOURNAL_FILE).unlink()
    shutil.rmtree(directory / TRASH_DIRECTORY, ignore_errors=True)


def roll_back(directory: Path) -> None:
    """Undoes those of the journal's moves that were applied. It is safe to interrupt and repeat."""
    for source, target in reversed(_read_journal(directory)):
        if os.path.lexists(target) and not os.path.lexists(source):
            _move_entry(target, source)
    (directory / JOURNAL_FILE).unlink()


def _read_journal(directory: Path) -> list[tuple[Path, Path]]:
    """Ignores any path outside `directory`, which may have been copied from someone else."""
    moves = [(Path(s), Path(t)) for s, t in json.loads((directory / JOURNAL_FILE).read_text())]
    return [
        (directory / source, directory / target)
        for source, target in moves
        if not any(path.anchor or ".." in path.parts for path in (source, target))
    ]


def _move_entry(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.rename(source, target)
    except OSError as error:
        # `shutil.move` alone would also copy after other errors, and leave a partial copy.
        if error.errno != errno.EXDEV:  # a subdirectory may link to another file system
            raise
        shutil.move(source, target)


if __name__ == "__main__":
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # a scheduler signals all of a job
        signal.signal(signal_number, signal.SIG_IGN)
    try:
        apply_journal(Path(sys.argv[1]))
    except OSError as error:
        sys.exit(str(error))
