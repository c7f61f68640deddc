"""Yields the listings that an earlier release could have read from a `folder` data set."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from faceparts.data.readers.folder import names
from faceparts.data.readers.folder.contents import Contents
from faceparts.data.readers.folder.directories import get_directory, is_under_root
from faceparts.data.records import Listing
from faceparts.errors import UserError
from faceparts.migrations import folder_layouts


def enumerate_listings(root: Path, use_directories: bool) -> Iterator[Listing]:
    """Yields one listing for each choice of identity column, split directories and people.

    Args:
        root: The data set's directory.
        use_directories: False for `--data.subset images`, under which no directory was a person.
    """
    contents = Contents(root)
    stated_identities = None
    for column in ["", *contents.list_person_columns()]:
        try:
            listing = contents.read_listing(column)
        except UserError:  # the earlier release would have stopped too
            continue
        identities = [record.identity for record in listing.records]
        stated_identities = stated_identities or identities
        listing.identities_inferred |= not identities[0] or identities != stated_identities
        yield from _enumerate_directory_readings(listing, use_directories and not identities[0])


def _enumerate_directory_readings(listing: Listing, find_people: bool) -> Iterator[Listing]:
    files = [record.file for record in listing.records]
    directories = dict.fromkeys(map(get_directory, filter(is_under_root, files)))
    all_splits = list(folder_layouts.enumerate_splits(directories, names.parse_split_name))
    all_people = folder_layouts.enumerate_people(directories) if find_people else [{}]
    clips = folder_layouts.find_clips(directories) if find_people else {}
    for people, splits in product(all_people, all_splits):
        spellings = names.unify_spellings(people.values())
        records = [
            replace(
                record,
                identity=record.identity or spellings.get(people.get(directory, "")),
                group=clips.get(directory),
                split=record.split or splits.get(directory),
            )
            for record, directory in zip(listing.records, map(get_directory, files), strict=True)
        ]
        yield replace(listing, records=records)
