"""A run keeps its images and split if the current detector selects other photos than its own did."""

from pathlib import Path

import pytest

from faceparts.data.faces import FacesDataModule
from tests import support


def build_data():
    return FacesDataModule(dataset="folder", root="in", image_size=32)


@pytest.fixture
def legacy_record():
    """The record of a run on five photos, of which its detector skipped the inverted one."""
    Path("in").mkdir()
    for person in range(5):
        photo = support.composite_faces((200, 160), (person + 1, 128, (10 * person, 10)))
        photo.rotate(180 * (person == 0)).save(f"in/{person}.png")
    data = build_data()
    data._uses_legacy_detector = True
    assert data.crops.skipped == {"no face": 1}
    record = data.describe_provenance()
    del record["legacy_detector"]
    return record


def test_earlier_run_gets_its_own_images_and_split(legacy_record):
    data = build_data()
    assert len(data.crops.records) == 5
    assert data.restore_split(legacy_record)
    assert data.crops.split_hash == legacy_record["split"]
    assert build_data().restore_split(data.describe_provenance())  # as its next checkpoint records


def test_changed_data_are_still_noticed_and_use_the_current_detector(legacy_record):
    support.composite_faces((200, 160), (9, 128, (0, 0))).save("in/added.png")
    data = build_data()
    assert not data.restore_split(legacy_record)
    assert len(data.crops.records) == 6
