"""Fills the crop cache of a listing: in parallel, resumably, and safely for concurrent runs."""

import hashlib
import os
import shutil
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from faceparts.data.preprocessing import copies, foreground_column, workers
from faceparts.data.preprocessing.cache import FORMAT, Columns, CropCache, count_rows
from faceparts.data.preprocessing.cropper import FINGERPRINT_PREFIX, Cropper, NoFaceError
from faceparts.data.readers.layout import Selection
from faceparts.data.records import Listing
from faceparts.detection import detector
from faceparts.errors import UserError
from faceparts.io import images
from faceparts.io.files import write_atomically
from faceparts.io.locks import acquire_lock
from faceparts.io.plugins import is_import_path

PIXELS_VERSION = 1  # increment it when the renderer or the crop produces other pixels
DECODER_VERSION = 2  # increment it when `io.images` or `io.masks` does; rendered sets ignore it

_BYTES_PER_WRITE = 12 * 2**20
_MAX_RECORDS_PER_WRITE = 1440
_MIN_RECORDS_TO_FORK = 128
_UNREADABLE = "unreadable: "  # prefix of the skip reason for a file that could not be read


class _Block(NamedTuple):
    """The result of processing consecutive records."""

    record_count: int
    columns: Columns
    skipped: dict[str, str]  # the reason why a file produced no row, by file name


def prepare_cache(
    cropper: Cropper, cache_root: Path, dataset: str, selection: Selection
) -> CropCache:
    """Completes the cache of `cropper.listing`, reusing the rows that are still valid.

    Args:
        cropper: The listing and the crop settings.
        cache_root: The directory that holds all caches.
        dataset: The value of `--data.dataset`.
        selection: The settings that selected the listing's records.

    Raises:
        UserError: No record produced a crop.
    """
    listing = cropper.listing
    root = listing.root and listing.root.resolve()
    settings = repr((str(root), selection, cropper.size, cropper.channels, cropper.mode))
    if cropper.window_scale != 1:
        settings += repr(cropper.window_scale)
    settings += "legacy" if cropper.use_legacy_detector else ""
    parent = cache_root / f"{dataset}-{hashlib.sha256(settings.encode()).hexdigest()[:12]}"
    directory = parent / (
        _hash_inputs(listing) + (detector.get_version() if cropper.uses_detector else "")
    )
    needs_foreground = selection.task == "parts"
    cache = CropCache(directory)
    if (
        cache.records_done < len(listing.records)
        or _lacks_fingerprints(cache, listing)
        or (needs_foreground and foreground_column.is_incomplete(cache))
        or _has_stale_read_errors(cache, cropper)
    ):
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds people's faces
        with acquire_lock(parent / ".lock"):
            for sibling in parent.iterdir():  # caches of files that have since changed
                if sibling.is_dir() and sibling != directory:
                    shutil.rmtree(sibling, ignore_errors=True)
            cache = CropCache(directory)  # another run may have advanced it while we waited
            if _has_stale_read_errors(cache, cropper):
                shutil.rmtree(directory)  # rows are in record order, so none can be inserted
                cache = CropCache(directory)
            _append_crops(cache, cropper, dataset)
            if _lacks_fingerprints(cache, listing):
                _complete_fingerprints(cache, cropper)
            if needs_foreground and foreground_column.is_incomplete(cache):
                is_face_dataset = dataset != "folder" and not is_import_path(dataset)
                foreground_column.fill(cache, is_face_dataset)
    if not cache.row_count:
        reasons = "; ".join(
            f"{count} {reason}" for reason, count in cache.count_skip_reasons().items()
        )
        raise UserError(
            f"No image in {listing.root} produced a crop ({reasons}). "
            "If the images are already cropped, add --data.crop none."
        )
    foreground_column.log_whole_crop_count(cache)
    return cache


def _hash_inputs(listing: Listing) -> str:
    """Returns a digest that changes with every file and label that a crop depends on."""
    digest = hashlib.sha256(repr((FORMAT, PIXELS_VERSION)).encode())
    if not listing.rendered:
        flags = listing.cropped, listing.curated, listing.stretched
        digest.update(repr((DECODER_VERSION, *flags)).encode())
    for record in listing.records:
        digest.update(repr((record.file, record.mask, record.box, record.jitter)).encode())
        if record.window:
            digest.update(repr(record.window).encode())
        if record.landmarks is not None:
            digest.update(record.landmarks.tobytes())
            if record.split == "test":  # which is cropped even if no face is detected
                digest.update(b"test")
        if record.render:
            continue
        digest.update(repr((record.lit_file, record.copy)).encode())
        files = [record.file, record.mask, record.lit_file]
        if record.part_mask:
            digest.update(repr(record.part_mask).encode())
            files += listing.part_mask_format.list_files(record.part_mask)
        for file in filter(None, files):
            try:
                status = os.stat(os.path.join(listing.root or "", file))
            except OSError:  # reported when the record is cropped
                continue
            # `cp -p`, `mv` and archives replace a file but preserve its mtime, so add the ctime.
            digest.update(repr((status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()[:12]


def _has_stale_read_errors(cache: CropCache, cropper: Cropper) -> bool:
    """Retries the files that were skipped as unreadable, and returns whether any can now be read.

    A stored read error is never trusted: decoders report some allocation failures as corrupt data,
    and an upgraded decoder may read a file that an earlier one rejected.
    """
    files = {file for file, reason in cache.skipped.items() if reason.startswith(_UNREADABLE)}
    if not files:
        return False
    cropped_indices = set(cache.load_columns()["record"].tolist()) if cache.row_count else set()
    reasons: dict[str, str] = {}
    for index, record in enumerate(cropper.listing.records[: cache.records_done]):
        if record.file in files and index not in cropped_indices:
            block = _crop_records(cropper, [index])
            if block.columns:
                return True
            reasons |= block.skipped
    return not all(reason.startswith(_UNREADABLE) for reason in reasons.values())


def _lacks_fingerprints(cache: CropCache, listing: Listing) -> bool:
    if listing.rendered or not cache.row_count:
        return False
    has_duplicate_groups = listing.curated or cache.duplicate_groups_path.exists()
    return cache.open_fingerprint_store().row_count < cache.row_count or not has_duplicate_groups


def _append_crops(cache: CropCache, cropper: Cropper, dataset: str) -> None:
    store, pending = (
        cache.open_fingerprint_store(),
        range(cache.records_done, len(cropper.listing.records)),
    )
    function = partial(_crop_records, cropper)
    blocks = _map_in_blocks(function, pending, cropper, f"Preparing {dataset}", cache.records_done)
    with closing(blocks):
        for record_count, columns, skipped in blocks:
            # A kill between the two appends leaves the fingerprint store behind the cache.
            is_aligned, fingerprints = (
                store.row_count == cache.row_count,
                _pop_fingerprints(columns),
            )
            cache.append(record_count, columns, skipped)
            if is_aligned and fingerprints:
                store.append(count_rows(fingerprints), fingerprints, {})


def _crop_records(cropper: Cropper, indices: Sequence[int]) -> _Block:
    """Crops the records at `indices`, and skips those that are damaged or show no face.

    Memory and I/O errors propagate: skipping an intact file would change the data set and its splits.
    """
    rows, skipped = [], {}
    for index in indices:
        file = cropper.listing.records[index].file
        try:
            rows.append(cropper.build_row(index))
        except images.UnreadableImageError as error:
            skipped[file] = _UNREADABLE + error.cause
        except NoFaceError:
            skipped[file] = "no face"
    return _Block(len(indices), _merge_columns(rows, np.array), skipped)


def _pop_fingerprints(columns: Columns) -> Columns:
    names = [name for name in columns if name.startswith(FINGERPRINT_PREFIX)]
    return {name.removeprefix(FINGERPRINT_PREFIX): columns.pop(name) for name in names}


def _complete_fingerprints(cache: CropCache, cropper: Cropper) -> None:
    """Computes the fingerprints that a killed run omitted, and then groups the duplicates."""

    def compute_block(indices: Sequence[int]) -> _Block:
        rows = [cropper.compute_fingerprint(index) for index in indices]
        return _Block(len(indices), _merge_columns(rows, np.array), {})

    store = cache.open_fingerprint_store()
    pending = cache.load_columns()["record"][store.row_count :].tolist()
    blocks = _map_in_blocks(compute_block, pending, cropper, "Fingerprinting", store.row_count)
    with closing(blocks):
        for record_count, columns, _ in blocks:
            store.append(record_count, _pop_fingerprints(columns), {})
    if not cropper.listing.curated:
        columns = store.load_columns()
        with write_atomically(cache.duplicate_groups_path) as stream:
            np.save(stream, copies.group_duplicates(columns["content"], columns["thumbnail"]))


def _merge_columns(items: list[Columns], merge: Callable[..., np.ndarray]) -> Columns:
    items = [item for item in items if item]
    return {name: merge([item[name] for item in items]) for name in items[0]} if items else {}


def _map_in_blocks(
    function: Callable[[Sequence[int]], _Block],
    pending: Sequence[int],
    cropper: Cropper,
    description: str,
    completed_count: int,
) -> Generator[_Block, None, None]:
    """Applies `function` to the `pending` record indices, and yields one block per write, in order.

    The workers compute the next block while the caller writes the current one.
    """
    if not pending:
        return
    worker_count = torch.get_num_threads()
    block_size = _BYTES_PER_WRITE // (4 * cropper.size**2)
    block_size = min(max(block_size, worker_count), _MAX_RECORDS_PER_WRITE)
    use_processes = (
        worker_count > 1
        and len(pending) >= _MIN_RECORDS_TO_FORK
        and not cropper.uses_detector  # it releases the GIL, so threads are as fast
        and workers.can_fork()
    )
    if use_processes:
        function(pending[:1])  # loads the head model and the kernels once, before the fork
    progress = tqdm(
        desc=description, total=completed_count + len(pending), initial=completed_count, unit="img"
    )
    with progress, workers.start_pool(function, worker_count, use_processes) as submit:

        def submit_block(start: int) -> list[Future[_Block]]:
            # Long contiguous chunks, since adjacent records often share a person or a detection.
            indices = pending[start : start + block_size]
            chunk_size = -(-len(indices) // (2 * worker_count)) or 1
            offsets = range(0, len(indices), chunk_size)
            return [submit(indices[offset : offset + chunk_size]) for offset in offsets]

        next_futures = submit_block(0)
        for start in range(0, len(pending), block_size):
            futures, next_futures = next_futures, submit_block(start + block_size)
            chunks = [future.result() for future in futures]
            block = _Block(
                sum(chunk.record_count for chunk in chunks),
                _merge_columns([chunk.columns for chunk in chunks], np.concatenate),
                {file: reason for chunk in chunks for file, reason in chunk.skipped.items()},
            )
            yield block
            progress.update(block.record_count)
