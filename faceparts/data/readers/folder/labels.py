"""Finds a data set's label tables, under any name, and joins them into one list of records."""

import logging
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, fields, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from faceparts.data.readers.folder import columns, names
from faceparts.data.readers.folder.table import FileResolver, Table
from faceparts.data.records import Listing, Record
from faceparts.errors import UserError
from faceparts.io.spreadsheet import TABLE_SUFFIXES, NoTableError, Spreadsheet, open_spreadsheets

_LABEL_STEMS = frozenset("label labels annotation annotations identity identities".split())
_STANDARD_STEMS = _LABEL_STEMS | {"metadata", "meta"}
_RELATED_STEMS = _STANDARD_STEMS | set(
    "anno list lists split splits partition subjects people ids".split()
)
_GENERIC_SUFFIXES = (".txt", ".json")  # most files with these are not tables
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers", ".parquet")
_MANIFEST_COLUMNS = ["file", "identity", "split", "skipped"]  # as `prepare` writes them
_MAX_OTHER_TABLES = 50  # in a directory; more are per-image or per-video files

log = logging.getLogger(__name__)


@dataclass
class _Source:
    """A table and its role.

    Attributes:
        split: The split that its file name or worksheet title gives.
        has_standard_name: Whether its name says that it labels this data set. Every file that it
            lists must then exist.
        is_overridden: Whether labels.csv takes precedence wherever both give a label.
    """

    table: Table
    file: PurePosixPath
    split: str | None
    has_standard_name: bool
    is_overridden: bool = False

    @property
    def labels(self) -> set[str]:
        return self.table.columns.labels | ({"split"} if self.split else set())


def read_tables(
    files: FileResolver, other_files: list[str], photos: list[str], person_column: str | None
) -> Listing:
    """Returns a record for each face that the tables list, or else for each photo.

    Args:
        files: Resolves the tables' paths.
        other_files: The files that are not images, among which the tables are searched.
        photos: The images that are not masks.
        person_column: See `Columns`.
    """
    listing = Listing([], files.root)
    faces: dict[str, list[Record]] = {}
    sources = _select_sources(_open_sources(files, other_files, person_column))
    is_exhaustive = False
    for source in sources:
        require_files = source.has_standard_name and not source.is_overridden
        table_faces = defaultdict(list)
        for record in source.table.read_records(
            files, _get_base_directories(source.file), require_files
        ):
            needs_split = source.split and not record.split
            table_faces[record.file].append(
                replace(record, split=source.split) if needs_split else record
            )
        for file, records in table_faces.items():
            if file in faces:
                faces[file] = _join_faces(faces[file], records, source)
            elif not source.is_overridden:
                faces[file] = records
        listing.skipped["listed twice"] += source.table.duplicate_count
        if table_faces:
            labels = (source.table.columns.group if n == "group" else n for n in source.labels)
            log.info("Labels: %s, with %s.", source.file, ", ".join(sorted(labels)) or "files")
            is_at_root = source.has_standard_name and len(source.file.parts) == 1
            is_exhaustive |= source.split == "train" or (is_at_root and not source.split)
    listing.records = [record for records in faces.values() for record in records]
    _require_consistent_identities(listing.records, sources)
    masks = {file for record in listing.records for file in (record.mask, record.part_mask)}
    unlisted = [photo for photo in photos if photo not in faces and photo not in masks]
    # Where the tables name people, an unlisted image could show any of them.
    if is_exhaustive or any(record.identity or record.group for record in listing.records):
        listing.skipped["not in the label table"] = len(unlisted)
    else:
        listing.records += map(Record, unlisted)
    listing.skipped = +listing.skipped
    return listing


def list_person_columns(files: FileResolver, other_files: list[str]) -> list[str]:
    """Returns the tables' columns that may name people, apart from `identity`."""
    sources = _open_sources(files, other_files, "")
    headers = dict.fromkeys(name for source in sources for name in source.table.spreadsheet.columns)
    return [name for name in headers if name != "identity" and columns.may_name_people(name)]


def _get_base_directories(table: PurePosixPath) -> list[str]:
    """Returns what the table's paths may be relative to: train.csv often lists train/."""
    same_name = [str(table.with_suffix(""))] if _get_split(table.stem) else []
    return [str(table.parent), *same_name, ""]


def _is_main_table(file: PurePosixPath) -> bool:
    return str(file).lower() == "labels.csv"


def _open_sources(
    files: FileResolver, other_files: list[str], person_column: str | None
) -> list[_Source]:
    sources = [
        _Source(
            Table(spreadsheet, person_column),
            file,
            _get_split(spreadsheet.title) or _get_split(file.stem),
            _has_standard_name(file),
        )
        for file in _find_candidate_tables(other_files)
        for spreadsheet in _open_label_spreadsheets(files, file)
    ]
    for file in other_files if not sources else ():
        stem, suffix = os.path.splitext(file.lower())
        if suffix in _UNSUPPORTED_SUFFIXES and stem in _STANDARD_STEMS:
            raise UserError(f"{files.root / file} cannot be read. Save it as CSV or .xlsx.")
    return sources


def _select_sources(sources: list[_Source]) -> list[_Source]:
    """Orders the tables. labels.csv takes precedence: the others only add labels that it lacks."""
    if {source.split for source in sources} <= {"train", None}:  # `train` alone splits nothing
        sources = [replace(source, split=None) for source in sources]
    sources.sort(key=lambda source: (not _is_main_table(source.file), not source.has_standard_name))
    if sources and _is_main_table(sources[0].file):
        main_labels = sources[0].labels
        sources = [
            replace(source, is_overridden=not _is_main_table(source.file.with_suffix(".csv")))
            for source in sources
        ]
        return [
            source for source in sources if not source.is_overridden or source.labels - main_labels
        ]
    return [source for source in sources if source.has_standard_name or source.labels]


def _find_candidate_tables(other_files: list[str]) -> list[PurePosixPath]:
    standard, others = [], []
    for file in (PurePosixPath(f) for f in other_files if f.lower().endswith(TABLE_SUFFIXES)):
        max_depth = 1 if file.suffix.lower() in _GENERIC_SUFFIXES else 2
        words = names.extract_words(file.stem)
        is_related = _RELATED_STEMS.intersection(words) or _get_split(file.stem)
        if _has_standard_name(file):
            standard.append(file)
        elif (is_related or len(file.parts) <= max_depth) and file.name != "predictions.csv":
            others.append(file)
    counts = Counter((file.parent, file.suffix) for file in others)
    return standard + [
        file for file in others if counts[file.parent, file.suffix] <= _MAX_OTHER_TABLES
    ]


def _has_standard_name(file: PurePosixPath) -> bool:
    split, other_words = names.parse_split_name(file.stem)
    is_standard = bool(split or other_words) and set(other_words) <= _STANDARD_STEMS
    return is_standard and file.stem[-1].isalpha()


def _open_label_spreadsheets(files: FileResolver, file: PurePosixPath) -> list[Spreadsheet]:
    """Returns the file's spreadsheets that label these images. Notes and logs have none."""
    has_standard_name = _has_standard_name(file)
    is_generic = file.suffix.lower() in _GENERIC_SUFFIXES
    names_identities = {"identity", "identities"} & {*names.extract_words(file.stem)}
    try:
        spreadsheets = open_spreadsheets(
            files.root / file, columns.FILE_COLUMNS, "identity" if names_identities else "label"
        )
    except NoTableError as error:
        must_be_table = str(file.with_suffix("")).lower() in _LABEL_STEMS and not is_generic
        if must_be_table or (has_standard_name and error.mentions_images):
            raise
        return []
    except UserError:
        if has_standard_name or not is_generic:
            raise
        return []
    return [
        spreadsheet
        for spreadsheet in spreadsheets
        if has_standard_name or _is_label_table(files, spreadsheet, _get_base_directories(file))
    ]


def _is_label_table(files: FileResolver, spreadsheet: Spreadsheet, directories: list[str]) -> bool:
    """Returns whether a table under another name lists these images, and is not our own output."""
    if spreadsheet.columns == _MANIFEST_COLUMNS:
        return False
    if columns.is_prediction_table(spreadsheet):  # a model would be scored on its own landmarks
        log.info("%s is from `predict`. To use it as labels, name it labels.csv.", spreadsheet.path)
        return False
    try:
        return any(
            files.find(row.get(spreadsheet.key, ""), directories)
            for _, row in spreadsheet.iterate_rows()
        )
    except UserError:  # malformed before any row named one of the images
        return False


def _get_split(name: str) -> str | None:
    return names.parse_split_name(name)[0]


def _join_faces(earlier: list[Record], later: list[Record], source: _Source) -> list[Record]:
    """Returns the faces of one file with the labels of both tables."""
    if len(earlier) == len(later) == 1:
        return [_merge_records(earlier[0], later[0], source)]
    if {record.box for record in earlier} == {record.box for record in later}:
        by_box = {record.box: record for record in later}
        return [_merge_records(record, by_box[record.box], source) for record in earlier]
    shorter, longer = sorted((earlier, later), key=len)
    if len(shorter) == 1 and shorter[0].identity is None:
        return [_merge_records(record, shorter[0], source) for record in longer]
    raise _build_conflict_error(source, later[0].file, "faces")


def _merge_records(first: Record, second: Record, source: _Source) -> Record:
    added = {}
    for name in (field.name for field in fields(Record)):
        old, new = getattr(first, name), getattr(second, name)
        if old is None:
            added[name] = new
        elif new is not None and not source.is_overridden and not _are_equal(old, new):
            label = source.table.columns.group if name == "group" else name
            raise _build_conflict_error(source, first.file, label)
    return replace(first, **added)


def _are_equal(first: Any, second: Any) -> bool:
    """Compares numbers with a tolerance, since Excel rounds those that it exports."""
    if isinstance(first, str):
        return bool(first == second)
    return np.shape(first) == np.shape(second) and np.allclose(
        first, second, atol=0.01, equal_nan=True
    )


def _build_conflict_error(source: _Source, file: str, label: str) -> UserError:
    return UserError(
        f"{source.table.spreadsheet.path} and another table of the data set differ on the {label} "
        f"of {file}. Make them agree, or remove one."
    )


def _require_consistent_identities(records: list[Record], sources: list[_Source]) -> None:
    """If any face has an identity, every face must have one, in a single spelling."""
    identities = dict.fromkeys(record.identity for record in records if record.identity)
    if not identities:
        return
    path = next(source.table.spreadsheet.path for source in sources if "identity" in source.labels)
    if unlabelled := next((record.file for record in records if not record.identity), None):
        raise UserError(
            f"{path} gives no identity for {unlabelled}, so this person could be in two splits. "
            "Give one for every image, or for none."
        )
    for identity, first_spelling in names.unify_spellings(identities).items():
        if identity != first_spelling:
            raise UserError(
                f"{path}: the identities {identity!r} and {first_spelling!r} may be one person. "
                "Use one spelling, or clearly different names."
            )
