import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps

from faceparts.data import splits
from faceparts.data.preprocessing import copies, fingerprints
from faceparts.data.records import Record
from tests import support
from tests.data.preprocessing.test_prepare import build_folder_datamodule


def generate_noise_image(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(6, 5, 3), dtype="u1")
    return Image.fromarray(pixels).resize((100, 120), Image.Resampling.BICUBIC)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "photos").mkdir()
    for n in range(20):
        generate_noise_image(n).save(tmp_path / f"photos/{n:02d}.png")
    return tmp_path / "photos"


def get_split_by_file(root):
    crops = build_folder_datamodule(root, crop="none").crops
    return {r.file: str(split) for r, split in zip(crops.records, crops.split, strict=True)}


COPY_FUNCTIONS = {
    "png": shutil.copy,
    "jpg": lambda source, copy: Image.open(source).save(copy, quality=40),
    "webp": lambda source, copy: Image.open(source).resize((48, 48)).save(copy),
    "bmp": lambda source, copy: ImageOps.mirror(Image.open(source).convert("L")).save(copy),
}


@pytest.mark.parametrize("suffix", COPY_FUNCTIONS)
def test_duplicates_share_a_split_and_split_fractions_are_kept(root, suffix):
    for n in range(20):
        COPY_FUNCTIONS[suffix](root / f"{n:02d}.png", root / f"other{n}.{suffix}")
    split = get_split_by_file(root)
    assert all(split[f"{n:02d}.png"] == split[f"other{n}.{suffix}"] for n in range(20))
    assert Counter(split.values()) == {"train": 28, "val": 4, "test": 8}


def test_only_leaking_duplicates_move_and_never_into_test():
    records = [Record(f"{n}.jpg") for n in range(100)]
    before = np.array([splits.assign_splits(records, 0.1, 0.2)[record.file] for record in records])
    trained, tested = (np.flatnonzero(before == split)[0] for split in ("train", "test"))
    photo = np.arange(100)
    photo[tested] = trained
    after = splits.assign_row_splits(records, photo, 0.1, 0.2)
    assert np.flatnonzero(after != before).tolist() == [tested]


def test_identities_that_share_a_photo_share_a_split(root):
    tested = splits.assign_splits([Record("", f"p{n}") for n in range(10)], 0.1, 0.2)
    held_out, trained = (next(p for p in tested if tested[p] == s) for s in ("test", "train"))
    shutil.copy(root / f"0{held_out[1]}.png", root / f"0{trained[1]}.png")
    rows = "".join(f"{n:02d}.png,p{n % 10}\n" for n in range(20))
    (root / "labels.csv").write_text(f"file,identity\n{rows}")
    split = get_split_by_file(root)
    assert split[f"1{held_out[1]}.png"] == split[f"1{trained[1]}.png"]


def test_duplicate_of_a_labelled_test_photo_is_excluded_from_training(root):
    COPY_FUNCTIONS["jpg"](root / "19.png", root / "copy.jpg")
    rows = "".join(f"{n:02d}.png,{'train' if n < 15 else 'test'}\n" for n in range(20))
    (root / "labels.csv").write_text(f"file,split\n{rows}copy.jpg,train\n")
    crops = build_folder_datamodule(root, crop="none").crops
    assert crops.skipped == {"copies of a photo in a held-out split": 1}
    assert (len(crops.get_row_indices("train", "val")), len(crops.get_row_indices("test"))) == (
        15,
        5,
    )
    assert support.read_csv(crops.write_report() / "manifest.csv")[-1]["skipped"]


def test_people_in_a_group_photo_are_not_duplicates(root):
    rows = "00.png,a,train,0,0,40,40\n00.png,b,test,55,60,40,40\n01.png,c,val,0,0,40,40\n"
    (root / "labels.csv").write_text(f"file,identity,split,box_x,box_y,box_w,box_h\n{rows}")
    crops = build_folder_datamodule(root).crops
    assert crops.split.tolist() == ["train", "test", "val"]
    assert len(set(crops.content_digests)) == 3


def test_many_duplicates_merge_into_one_group():
    rng = np.random.default_rng(0)
    first = rng.integers(-40, 40, (16, 16))
    lighter = first + (np.arange(16) < 4)
    variants = [
        base + (rng.random((16, 16)) < 0.02) for base in (first, lighter) for _ in range(10)
    ]
    groups = copies.group_duplicates(np.arange(21), np.array([*variants, -first], np.int8))
    assert sorted(Counter(groups).values()) == [1, 20]


def test_signatures_match_a_resized_photo(tmp_path):
    def compute_signatures(person_indices, side):
        for n in person_indices:
            support.render_portrait(n).image.resize((side, side)).save(tmp_path / f"{n}.jpg")
        thumbnails = [fingerprints.compute_thumbnail(tmp_path / f"{n}.jpg") for n in person_indices]
        return copies.compute_signatures(np.stack([*thumbnails, np.zeros((16, 16), np.int8)]))

    has_match = copies.match_signatures(
        compute_signatures([1, 2], 96), compute_signatures([0, 1], 128)
    )
    assert has_match.tolist() == [True, False, False]


def test_london_has_no_duplicates():
    paths = sorted(support.get_real_photos("london").glob("*_front/*.jpg"))
    thumbnails = np.stack([fingerprints.compute_thumbnail(path) for path in paths])
    assert len(set(copies.group_duplicates(np.arange(204), thumbnails))) == 204
