"""`predict`'s output directory, which holds the files of exactly one run.

A run writes to a hidden staging directory, and replaces the earlier run in one transaction. A file
that the manifest does not record with its present content is the user's, and is never removed.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from faceparts.errors import UserError
from faceparts.inference import transaction
from faceparts.inference.manifest import MANIFEST_FILE, select_unmodified_files, write_manifest
from faceparts.inference.sources import Source
from faceparts.inference.transaction import TRASH_DIRECTORY, Move
from faceparts.io.images import PREDICTIONS_MARKER
from faceparts.io.locks import acquire_lock
from faceparts.training import results

TABLE_FILE, GALLERY_FILE, EMBEDDINGS_FILE = "predictions.csv", "index.html", "embeddings.npy"
_STAGING_DIRECTORY, _LOCK_FILE = ".faceparts-staging", ".faceparts-lock"
_SUBDIRECTORIES = ("parts", "overlays", "close-ups", "views")
_OUTPUT_SUFFIX = re.compile(r"(/\d+)?(\.face\d+)?\.(png|jpg|html|mp4)$")  # follows a source's stem
_SCORE_FILE = re.compile(r"results(-[0-9a-f]{8})*\.json")  # the names that `score` chooses


class OutputDirectory:
    """Stages and publishes a run.

    Args:
        path: The value of `--out`.
        boxes_path: The value of `--boxes`, which may be this directory's edited table.
    """

    def __init__(self, path: Path, boxes_path: Path | None = None) -> None:
        self.path, self.staging_path = path, path / _STAGING_DIRECTORY
        self._boxes_path = boxes_path

    @contextmanager
    def stage_run(self, names: Iterable[str], sources: list[Source]) -> Iterator[None]:
        """Locks the directory and provides an empty staging directory.

        Raises:
            UserError: If the top-level outputs `names` would replace an input or a user's file.
        """
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--out {self.path} is a file. Pass a directory.")
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(acquire_lock(self.path / _LOCK_FILE, wait=False))
            except TimeoutError:
                raise UserError(f"Another `predict` is writing to {self.path}.") from None
            if transaction.is_pending(self.path):
                self._recover_earlier_run()
            self._remove_temporary_files()  # a killed run's
            self._require_no_conflict(set(names), sources)
            stack.callback(self._remove_temporary_files)
            self.staging_path.mkdir()
            yield

    def find_generated_files(self) -> set[str]:
        """Returns the earlier run's files that have not been modified since."""
        names = {TABLE_FILE, GALLERY_FILE, EMBEDDINGS_FILE}
        for subdirectory in self._find_marked_subdirectories():
            names.update(_list_files(self.path, subdirectory))
        return select_unmodified_files(self.path, names)

    def publish_run(self) -> list[str]:
        """Replaces the earlier run by the staged one.

        Returns:
            A notice for each file that was renamed to preserve it.
        """
        # The table is removed first and added last, so it never appears beside another run's files.
        staged_names = [MANIFEST_FILE, *sorted(os.listdir(self.staging_path))]
        staged_names.sort(key=lambda name: name == TABLE_FILE)
        files = _list_files(self.staging_path)  # lazy, so it sees the manifest's own hidden file
        write_manifest(self.staging_path, (name for name in files if not name.startswith(".")))
        for name in set(staged_names).intersection(_SUBDIRECTORIES):
            (self.staging_path / name / PREDICTIONS_MARKER).touch()

        generated = self.find_generated_files()
        renames, notices = self._plan_renames(generated)
        removals = self._plan_removals(generated)
        vacated = {*removals, *(source for source, _ in renames)}
        moves = renames + [(name, f"{TRASH_DIRECTORY}/{n}") for n, name in enumerate(removals)]
        for name in staged_names:
            moves += self._plan_additions(name, vacated)
        transaction.commit_moves(self.path, moves)
        return notices

    def _plan_renames(self, generated: set[str]) -> tuple[list[Move], list[str]]:
        """Preserves a table that the user corrected, and marks the replaced masks' scores as stale."""
        renames, notices = [], []
        if TABLE_FILE not in generated and self._is_boxes_table(TABLE_FILE):
            target = self._find_free_name("corrected-{}.csv")
            renames.append((TABLE_FILE, target))
            notices.append(f"Your corrected table is now {self.path / target}.")
        if any(name.startswith("parts/") for name in generated):
            for name in self._find_score_files():
                target = self._find_free_name(name + ".stale-{}")
                renames.append((name, target))
                notices.append(f"The scores of the replaced masks are now {self.path / target}.")
        return renames, notices

    def _find_score_files(self) -> Iterator[str]:
        """Yields the results that `score` wrote when `--parts` was this directory or its `parts`."""
        for prefix in ("", "parts/"):
            for name in filter(_SCORE_FILE.fullmatch, sorted(os.listdir(self.path / prefix))):
                scores = results.read(self.path / prefix / name)
                if scores and "checkpoint" not in scores:  # `test` scores weights, not these masks
                    yield prefix + name

    def _find_free_name(self, pattern: str) -> str:
        names = map(pattern.format, count(1))
        return next(name for name in names if not os.path.lexists(self.path / name))

    def _plan_removals(self, generated: set[str]) -> list[str]:
        """Returns the fewest entries that cover the earlier run and none of the user's files."""
        names = [name for name in (TABLE_FILE, GALLERY_FILE, EMBEDDINGS_FILE) if name in generated]
        for subdirectory in self._find_marked_subdirectories():
            names += self._find_removable_entries(subdirectory, generated)
        return names + [MANIFEST_FILE] * os.path.lexists(self.path / MANIFEST_FILE)

    def _find_removable_entries(self, directory: str, generated: set[str]) -> list[str]:
        """Returns `[directory]` if it holds only generated files, else the entries within it that do."""
        with os.scandir(self.path / directory) as scan:
            entries = list(scan)
        removable, is_all_generated = [], bool(entries) and not (self.path / directory).is_symlink()
        for entry in entries:
            name = f"{directory}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                children = self._find_removable_entries(name, generated)
                removable += children
                is_all_generated &= children == [name]
            elif name in generated:
                removable.append(name)
            elif entry.name != PREDICTIONS_MARKER:
                is_all_generated = False
        return [directory] if is_all_generated else removable

    def _plan_additions(self, name: str, vacated: set[str]) -> Iterator[Move]:
        """Moves a staged entry whole, or merges it into a directory that holds the user's files."""
        source, target = self.staging_path / name, self.path / name
        if name in vacated or not os.path.lexists(target):
            yield f"{_STAGING_DIRECTORY}/{name}", name
        elif source.is_dir() and target.is_dir():
            for child in os.listdir(source):
                yield from self._plan_additions(f"{name}/{child}", vacated)
        elif source.name != PREDICTIONS_MARKER:
            raise self._create_conflict_error(name)

    def _recover_earlier_run(self) -> None:
        """Rolls back a transaction whose process died."""
        transaction.roll_back(self.path)
        # The user may since have added to or edited the half-published files.
        names = {n for n in _list_files(self.staging_path) if not n.endswith(PREDICTIONS_MARKER)}
        if names - select_unmodified_files(self.staging_path, names) - {MANIFEST_FILE}:
            target = self.path / self._find_free_name("recovered-{}")
            self.staging_path.rename(target)
            print(f"The edited files of an interrupted run are now in {target}.")

    def _remove_temporary_files(self) -> None:
        if not transaction.is_pending(self.path):  # a commit or a rollback still needs them
            for name in (_STAGING_DIRECTORY, TRASH_DIRECTORY):
                shutil.rmtree(self.path / name, ignore_errors=True)

    def _find_marked_subdirectories(self) -> list[str]:
        return [n for n in _SUBDIRECTORIES if (self.path / n / PREDICTIONS_MARKER).exists()]

    def _require_no_conflict(self, names: set[str], sources: list[Source]) -> None:
        """Fails before the run starts on any conflict that can be foreseen."""
        marked = self._find_marked_subdirectories()
        subdirectories = names.intersection(_SUBDIRECTORIES).union(marked)
        existing = [self.path / name for name in subdirectories if (self.path / name).exists()]
        prefixes = tuple(os.path.realpath(path) + os.sep for path in existing)
        for source in sources if prefixes else ():
            if os.path.realpath(source.path).startswith(prefixes):
                raise UserError(
                    f"The input {source.path} is inside an output directory. Pass another --out."
                )
        targets, stems = names - subdirectories, {source.output_stem for source in sources}
        for subdirectory in subdirectories & names:
            path = self.path / subdirectory
            if subdirectory in marked:
                targets.update(
                    name
                    for name in _list_files(self.path, subdirectory)
                    if _OUTPUT_SUFFIX.sub("", name.removeprefix(f"{subdirectory}/")) in stems
                )
            elif not path.is_dir() or any(path.iterdir()):
                targets.add(subdirectory)
        for name in sorted(targets - self.find_generated_files()):
            if os.path.lexists(self.path / name) and not self._is_boxes_table(name):
                raise self._create_conflict_error(name)

    def _create_conflict_error(self, name: str) -> UserError:
        return UserError(
            f"{self.path / name} exists and is not from `predict`, or was edited since. "
            "Move it, or pass another --out."
        )

    def _is_boxes_table(self, name: str) -> bool:
        table_path = self.path / TABLE_FILE
        return name == TABLE_FILE and bool(
            self._boxes_path and table_path.is_file() and table_path.samefile(self._boxes_path)
        )


def _list_files(root: Path, subdirectory: str = "") -> Iterator[str]:
    """Yields the files under `root / subdirectory` in a fixed order, as paths relative to `root`."""
    for parent, directories, names in os.walk(root / subdirectory):
        directories.sort()
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(root).parts)
        yield from (prefix + name for name in sorted(names))
