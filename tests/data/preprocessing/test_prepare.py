"""Building, reusing, resuming and repairing the crop cache."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch
from PIL import Image

from faceparts.data.faces import FacesDataModule
from faceparts.data.preprocessing import prepare, workers
from faceparts.data.preprocessing.cropper import Cropper
from faceparts.data.records import Listing, Record
from faceparts.errors import UserError
from faceparts.io import images
from tests import support

GREY_LEVELS = list(range(0, 240, 20))


@pytest.fixture
def root(tmp_path):
    """A directory of 12 uniform images, one for each of GREY_LEVELS."""
    (tmp_path / "photos").mkdir()
    for index, level in enumerate(GREY_LEVELS):
        Image.new("RGB", (40, 40), (level,) * 3).save(tmp_path / f"photos/{index:02d}.png")
    return tmp_path / "photos"


@pytest.fixture
def textured_root(root):
    for index, side in enumerate((40, 200, 300, 700)):
        photo = support.render_portrait(index).image.resize((side, side))
        photo.save(root / f"{index}.jpg")
        photo.save(root / f"{index}.png", compress_level=1)
    (root / "1.empty.jpg").touch()
    return root


@pytest.fixture
def cropped_indices(monkeypatch):
    """Collects the index of each record that this process crops."""
    indices, build_row = [], Cropper.build_row
    monkeypatch.setattr(
        Cropper, "build_row", lambda self, index: indices.append(index) or build_row(self, index)
    )
    return indices


def build_folder_datamodule(root, datamodule_class=FacesDataModule, **options):
    return datamodule_class(**{"dataset": "folder", "root": str(root), "image_size": 16} | options)


def get_grey_levels(crops):
    return crops.columns["image"][:, 0, 0, 0].tolist()


def inject_error(monkeypatch, module, function_name, file_name, error):
    """Makes `module.function_name(path, ...)` raise `error` for the file called `file_name`."""
    original = getattr(module, function_name)

    def call_or_raise(path, *args, **kwargs):
        if os.path.basename(getattr(path, "name", path)) == file_name:
            raise error
        return original(path, *args, **kwargs)

    monkeypatch.setattr(module, function_name, call_or_raise)


def test_cache_is_reused_until_a_file_or_setting_changes(root, cropped_indices):
    first_directory = build_folder_datamodule(root).crops.directory
    assert get_grey_levels(build_folder_datamodule(root, val_share=0.3).crops) == GREY_LEVELS
    assert len(cropped_indices) == 12
    Image.new("RGB", (40, 40), "white").save(root / "00.png")
    assert get_grey_levels(build_folder_datamodule(root).crops)[0] == 255
    assert not first_directory.exists()
    assert build_folder_datamodule(root, image_size=32).crops.columns["image"].shape == (
        12,
        3,
        32,
        32,
    )


def test_cache_key_covers_the_file_that_faces_are_detected_in(root):
    listing = Listing([Record("00.png", lit_file="01.png")], root)
    original_digest = prepare._hash_inputs(listing)
    Image.new("RGB", (80, 80)).save(root / "01.png")
    assert prepare._hash_inputs(listing) != original_digest


def test_interrupted_cache_resumes(root, tmp_path, monkeypatch, cropped_indices):
    monkeypatch.setenv("FACEPARTS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(prepare, "_BYTES_PER_WRITE", 4 * 4 * 16**2)
    with monkeypatch.context() as patch:
        inject_error(patch, images, "load_reduced", "09.png", ZeroDivisionError())
        with pytest.raises(ZeroDivisionError):
            build_folder_datamodule(root).prepare_data()
    (image_column,) = tmp_path.glob("cache/*/*/image.bin")
    with image_column.open("ab") as stream:
        stream.write(b"a partial row from a killed run")
    cropped_indices.clear()
    assert get_grey_levels(build_folder_datamodule(root).crops) == GREY_LEVELS
    assert sorted(cropped_indices) == [8, 9, 10, 11]


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        *(OSError(code, os.strerror(code)) for code in (errno.EIO, errno.EACCES, errno.EMFILE)),
        OSError("out of memory when reading image file"),
    ],
    ids=repr,
)
def test_transient_read_error_is_not_cached(root, monkeypatch, error):
    with monkeypatch.context() as patch, suppress(MemoryError, UserError):
        inject_error(patch, Image, "open", "05.png", error)
        assert len(build_folder_datamodule(root, crop="none").crops.records) == 11
    crops = build_folder_datamodule(root, crop="none").crops
    assert get_grey_levels(crops) == GREY_LEVELS
    assert not crops.skipped


def test_false_verdict_in_an_existing_cache_is_repaired(root, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        error = images.UnreadableImageError("05.png", "damaged")
        inject_error(patch, images, "load_reduced", "05.png", error)
        incomplete = build_folder_datamodule(root, crop="none").crops
    assert incomplete.skipped == {"unreadable: damaged": 1}
    repaired = build_folder_datamodule(root, crop="none").crops
    assert get_grey_levels(repaired) == GREY_LEVELS
    assert len(get_grey_levels(incomplete)) == 11  # a run that mapped the old cache can continue
    monkeypatch.setenv("FACEPARTS_CACHE", str(tmp_path / "cache"))
    assert repaired.data_hash == build_folder_datamodule(root, crop="none").crops.data_hash


def test_cache_in_which_every_file_was_unreadable_is_repaired(root, monkeypatch):
    def raise_unreadable(path, *_):
        raise images.UnreadableImageError(path, "damaged")

    with monkeypatch.context() as patch:
        patch.setattr(images, "load_reduced", raise_unreadable)
        with pytest.raises(UserError, match="12 unreadable: damaged"):
            build_folder_datamodule(root, crop="none").prepare_data()
    assert get_grey_levels(build_folder_datamodule(root, crop="none").crops) == GREY_LEVELS


def test_damaged_file_does_not_cause_other_files_to_be_cropped_again(root, cropped_indices):
    (root / "99.png").write_bytes(b"not an image")
    build_folder_datamodule(root, crop="none").prepare_data()
    cropped_indices.clear()
    assert build_folder_datamodule(root, crop="none").crops.skipped == {
        "unreadable: not an image": 1
    }
    assert cropped_indices == [12]


def build_and_delete_cache(root):
    """Returns the bytes of each column of a new cache."""
    directory = build_folder_datamodule(root, crop="none").crops.directory
    contents = {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.bin")}
    shutil.rmtree(directory)
    return contents


@pytest.mark.skipif(not workers.can_fork(), reason="only Linux forks")
def test_forked_workers_build_the_same_cache(textured_root, monkeypatch, cropped_indices):
    expected = build_and_delete_cache(textured_root)
    monkeypatch.setattr(prepare, "_MIN_RECORDS_TO_FORK", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    cropped_indices.clear()
    assert build_and_delete_cache(textured_root) == expected
    assert cropped_indices == [0]  # the others were cropped in worker processes


@pytest.mark.parametrize("size", [16, 64])
def test_fingerprints_computed_later_are_identical(textured_root, size):
    options = {"crop": "none", "image_size": size}
    directory = build_folder_datamodule(textured_root, **options).crops.directory / "photos"
    expected = {path.name: path.read_bytes() for path in directory.glob("*.bin")}
    shutil.rmtree(directory)
    build_folder_datamodule(textured_root, **options).prepare_data()
    assert len(expected) == 3
    assert {name: (directory / name).read_bytes() for name in expected} == expected


def test_cache_with_a_missing_column_is_rebuilt(root):
    (build_folder_datamodule(root).crops.directory / "image.bin").unlink()
    assert get_grey_levels(build_folder_datamodule(root).crops) == GREY_LEVELS


def test_concurrent_runs_crop_each_record_once(root, cropped_indices):
    with ThreadPoolExecutor(2) as pool:
        # Python 3.11's cached_property has a lock of its own, which would serialize the two calls.
        first, second = pool.map(
            FacesDataModule.crops.func,
            [build_folder_datamodule(root), build_folder_datamodule(root)],
        )
    assert get_grey_levels(first) == get_grey_levels(second) == GREY_LEVELS
    assert len(cropped_indices) == 12


def test_prepare_reports_skipped_files_and_escapes_formulas(root):
    (root / "=1+1.jpg").touch()
    output = support.run_command("prepare", "--data.dataset=folder", f"--data.root={root}")
    assert "skipped: 1 unreadable: empty file" in output
    manifest_path, _, image_grid_path = output.splitlines()[-3:]
    rows = support.read_csv(manifest_path)
    assert {row["split"] for row in rows} == {"train", "val", "test", ""}
    assert (rows[-1]["file"], rows[-1]["skipped"]) == ("./=1+1.jpg", "unreadable: empty file")
    assert Image.open(image_grid_path).width > 12 * 64
