"""MTFL, 300-W and FairFace, on miniatures of their layouts."""

import numpy as np
import pytest

from faceparts.data import splits
from faceparts.data.faces import FacesDataModule
from faceparts.data.readers import fairface
from faceparts.errors import UserError
from faceparts.geometry import Window
from tests import support
from tests.data.readers.test_readers import read_listing, write_file


@pytest.mark.parametrize("dataset", ["mtfl", "300w", "fairface"])
def test_a_wrong_root_shows_the_tree(tmp_path, dataset):
    with pytest.raises(UserError, match="should hold"):
        read_listing(dataset, tmp_path)


@pytest.mark.parametrize("prefix", ["", "MTFL/"])
def test_mtfl(tmp_path, prefix):
    numbers = "11 21 31 41 51 12 22 32 42 52 1 2 2 3"
    lists = {"training": ["lfw_5590\\Ann_Lee_0002.jpg", "net_7876\\5_0_0.jpg"]}
    for name, files in (lists | {"testing": ["AFLW/1.jpg"]}).items():
        write_file(tmp_path / f"{prefix}{name}.txt", "".join(f"{f} {numbers}\r\n " for f in files))
        for file in files:
            write_file(tmp_path / prefix / file.replace("\\", "/"), size=(150, 150))
    lfw, net, aflw = read_listing("mtfl", tmp_path).records
    assert [(r.identity, r.split) for r in (lfw, net, aflw)] == [
        ("Ann_Lee", "train"),
        (None, "train"),
        (None, "test"),
    ]
    assert lfw.landmarks[[0, 4]].tolist() == [[10, 11], [50, 51]]
    assert lfw.box is None  # a box from the landmarks would leak them into training
    assert tuple(vars(Window.from_box(aflw.box)).values()) == pytest.approx((75, 75, 150, 0))

    write_file(tmp_path / f"{prefix}testing.txt", "AFLW/1.jpg 1 2 3")
    with pytest.raises(UserError, match="line 1"):
        read_listing("mtfl", tmp_path)


def test_mtfl_holds_out_the_same_faces_from_either_root(tmp_path):
    for name, numbers in (("training", range(40)), ("testing", [])):
        lines = (f"net_7876/{number}.jpg {'1 ' * 10}\n" for number in numbers)
        write_file(tmp_path / f"MTFL/{name}.txt", "".join(lines))
    above, inside = (
        splits.assign_row_splits(
            read_listing("mtfl", root).records, np.arange(40), 0.25, 0
        ).tolist()
        for root in (tmp_path, tmp_path / "MTFL")
    )
    assert above.count("val") == 10
    assert above == inside


def test_aflw_fits_its_probes_in_folds_of_itself(tmp_path):
    for name, people in (("training", range(3)), ("testing", range(3, 6))):
        for number in people:
            support.render_portrait(number).image.save(tmp_path / f"{number}.png")
        five = "45 83 64 50 78 54 54 75 92 92"
        write_file(tmp_path / f"{name}.txt", "\n".join(f"{number}.png {five}" for number in people))
    data = FacesDataModule(dataset="mtfl", root=str(tmp_path))
    assert data.cross_validated
    assert [len(loader.rows) for loader in data.test_dataloader()] == [0, 3]


def test_300w(tmp_path):
    points = "\n".join(f"{n + 1} {n + 2}" for n in range(68))
    for stem in ("helen/trainset/a", "helen/testset/b", "afw/afw/c", "ibug/d", "other/e"):
        write_file(tmp_path / f"{stem}.jpg")
        write_file(tmp_path / f"{stem}.pts", points)
    write_file(tmp_path / "ibug/f.jpg")
    listing = read_listing("300w", tmp_path)
    splits = {record.file[-5]: record.split for record in listing.records}
    assert splits == {"a": "train", "b": "test", "c": "train", "d": "test"}
    assert np.array_equal(listing.records[0].landmarks[67], [67, 68])
    assert listing.skipped.total() == 2


@pytest.mark.parametrize("directory", ["", "fair_face/"])
def test_fairface(tmp_path, directory):
    for name in ("train", "val"):
        write_file(tmp_path / f"{directory}{name}/1.jpg")
        rows = f"file,age,race\n{name}/1.jpg,3-9,Indian\n{name}/2.jpg,3-9,Black\n"
        write_file(tmp_path / f"fairface_label_{name}.csv", rows)
    listing = read_listing("fairface", tmp_path)
    assert [(r.file, r.split) for r in listing.records] == [
        (f"{directory}train/1.jpg", "train"),
        (f"{directory}val/1.jpg", "test"),
    ]
    assert (listing.cropped, listing.skipped.total()) == (True, 2)
    assert fairface.read_race_labels(tmp_path)[f"{directory}val/1.jpg"] == "Indian"
