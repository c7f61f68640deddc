"""The content hashes and the summary of prepared crops."""

import shutil

import numpy as np
import pytest
from PIL import Image

from faceparts.data.preprocessing import fingerprints
from tests.data.preprocessing.test_prepare import build_folder_datamodule


@pytest.fixture
def root(tmp_path):
    (tmp_path / "photos").mkdir()
    for n, pixels in enumerate(np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype="u1")):
        Image.fromarray(pixels).save(tmp_path / f"photos/{n:02d}.bmp")
    return tmp_path / "photos"


def write_labels(root, columns, format_cells):
    rows = (f"{path.name},{format_cells(n)}\n" for n, path in enumerate(sorted(root.glob("*.bmp"))))
    (root / "labels.csv").write_text(f"file,{columns}\n{''.join(rows)}")


def test_content_follows_a_moved_renamed_or_linked_photo(root, tmp_path):
    (tmp_path / "other").mkdir()
    shutil.copy(root / "03.bmp", tmp_path / "other/a.bmp")
    (tmp_path / "other/b.bmp").symlink_to(root / "07.bmp")
    content = build_folder_datamodule(root).crops.content_digests
    assert len(set(content)) == 12
    assert (
        build_folder_datamodule(tmp_path / "other").crops.content_digests.tolist()
        == content[[3, 7]].tolist()
    )


def test_fingerprints_are_computed_once(root, monkeypatch):
    first = build_folder_datamodule(root).crops.data_hash
    monkeypatch.setattr(
        fingerprints, "compute_fingerprint", lambda *_: pytest.fail("computed again")
    )
    assert build_folder_datamodule(root).crops.data_hash == first


def test_the_hash_follows_photos_labels_and_splits_but_not_the_root(root, tmp_path):
    first = build_folder_datamodule(root).crops.data_hash
    assert (
        build_folder_datamodule(
            shutil.copytree(root, tmp_path / "moved"), image_size=32
        ).crops.data_hash
        == first
    )
    hashes = [first, build_folder_datamodule(root, test_share=0.5).crops.data_hash]
    Image.new("L", (8, 8)).save(tmp_path / "black.bmp")
    shutil.copystat(root / "00.bmp", tmp_path / "black.bmp")  # of the same size and time
    shutil.copy2(tmp_path / "black.bmp", root / "00.bmp")
    hashes.append(build_folder_datamodule(root).crops.data_hash)
    write_labels(root, "yaw", lambda n: 15 * n)
    hashes.append(build_folder_datamodule(root).crops.data_hash)
    assert len(set(hashes)) == 4


def test_people_are_counted_only_where_they_are_known(root):
    crops = build_folder_datamodule(root).crops
    assert (crops.identities_known, crops.format_summary()[0]) == (False, "train: 9 images")
    write_labels(root, "identity", lambda n: n // 2)
    crops = build_folder_datamodule(root).crops
    assert (crops.identities_known, crops.format_summary()[0]) == (
        True,
        "train: 8 images of 4 people",
    )
