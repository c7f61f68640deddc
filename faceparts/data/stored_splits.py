"""Recovers the split on which an earlier release trained a checkpoint, from its stored hashes."""

from collections.abc import Callable, Iterable

from faceparts.data.crops import FaceCropDataset
from faceparts.data.preprocessing.cache import CropCache
from faceparts.data.records import Listing, Record
from faceparts.errors import UserError
from faceparts.migrations.folder_layouts import StoredSplit


def find_stored_split(
    stored: StoredSplit,
    listings: Iterable[Listing],
    check_records: Callable[[list[Record]], None],
    prepare_cache: Callable[[Listing], CropCache],
    build_crops: Callable[[Listing, CropCache], FaceCropDataset],
) -> FaceCropDataset | None:
    """Returns the crops of the listing that has the stored hashes, or None if none has.

    If labels or photos were edited since, the first listing with the stored split is returned.

    Args:
        stored: The checkpoint's hashes.
        listings: The possible readings of the data set.
        check_records: Raises UserError for records that the task could not have trained on.
        prepare_cache: Crops a listing's photos, or opens their cache.
        build_crops: Splits a listing.
    """
    same_split, cache, cache_key = None, None, None
    for listing in listings:
        # Readings that agree on this share a cache, and opening one stats every file.
        key = [(record.file, record.split == "test") for record in listing.records]
        try:
            check_records(listing.records)
            if cache is None or key != cache_key:
                cache, cache_key = prepare_cache(listing), key
            crops = build_crops(listing, cache)
        except UserError:  # the earlier release would have rejected this reading
            continue
        if stored.split_hash and crops.split_hash != stored.split_hash:
            continue
        if not stored.data_hash or crops.data_hash == stored.data_hash:
            return crops
        if stored.split_hash:
            same_split = same_split or crops
    return same_split
