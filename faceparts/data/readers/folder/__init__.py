"""A user's own directory: photos at any depth, labelled by tables, directories and sidecar files."""

from dataclasses import replace
from pathlib import Path

from faceparts.data.readers.folder import people
from faceparts.data.readers.folder.contents import Contents
from faceparts.data.readers.folder.directories import DirectoryTree, get_directory, parse_layout
from faceparts.data.readers.layout import Selection
from faceparts.data.records import Listing
from faceparts.errors import UserError

SUBSETS = ("all", "images")


def read(root: Path, selection: Selection) -> Listing:
    layout = None if selection.layout is None else parse_layout(selection.layout)
    if layout and layout.level is not None and selection.subset == "images":
        raise UserError(
            f"--data.subset images ignores the directories, but --data.layout {selection.layout} "
            "uses them. Remove one of the two."
        )
    listing = Contents(root).read_listing(person_column="" if layout else None)
    tree = DirectoryTree(root, (record.file for record in listing.records))
    splits = tree.find_splits()
    records = [
        replace(record, split=record.split or splits.get(get_directory(record.file)))
        for record in listing.records
    ]
    if layout:
        records = people.apply_layout(records, tree, layout)
    elif not records[0].identity:
        records = people.infer_people(records, None if selection.subset == "images" else tree)
        listing.identities_inferred = True
        if selection.task == "views" and any(record.group for record in records):
            raise UserError(
                f"This method needs each image's identity, but the groups of images in {root} may "
                "hold several people each. Add an identity column to labels.csv, or --data.layout, "
                "such as person or any/person, to say which directories are people."
            )
    listing.records = records
    return listing
