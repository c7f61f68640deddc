"""The cached foreground of crops that have no mask."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image

from faceparts.data.faces import FacesDataModule
from faceparts.data.preprocessing import foreground_column
from faceparts.detection import crop_scoring, foreground
from tests import support


def write_images(directory, face_count=0, object_count=0):
    """Writes crops whose names sort the faces before the objects."""
    Path(directory).mkdir()
    for index in range(face_count):
        support.render_portrait(index).image.save(f"{directory}/a{index}.png")
    for index, name in enumerate(["coffee", "rocket", "moon", "retina"][:object_count]):
        image = Image.fromarray(getattr(skimage.data, name)())
        image.resize((128, 128)).save(f"{directory}/b{index}.png")


def build_datamodule(**settings):
    defaults = {"dataset": "folder", "root": "in", "crop": "none", "image_size": 32}
    return FacesDataModule(**defaults | settings)


def load_foregrounds(**settings):
    crops = build_datamodule(**settings).crops
    return crops.get_training_batch(np.arange(len(crops.records)))["foreground"]


def is_whole_crop(foregrounds):
    return (foregrounds == 255).flatten(1).all(1).tolist()


def patch_face_scores(monkeypatch, scores):
    monkeypatch.setattr(
        crop_scoring, "score_crops", lambda images: torch.tensor(scores)[: len(images)]
    )


@pytest.mark.parametrize("crop", ["none", "auto"])
def test_only_faces_are_segmented(crop, caplog):
    write_images("in", face_count=3, object_count=4)
    with caplog.at_level("INFO", foreground_column.log.name):
        assert is_whole_crop(load_foregrounds(crop=crop)) == [False] * 3 + [True] * 4
    assert "4 of 7 crops have no mask and show no face" in caplog.text


def test_column_equals_the_estimate_for_a_users_own_batches():
    write_images("in", face_count=3, object_count=2)
    images = torch.tensor(build_datamodule().crops.columns["image"])
    assert torch.equal(load_foregrounds(), foreground.estimate_foreground(images))


def test_box_is_not_evidence_of_a_face():
    write_images("in", face_count=1, object_count=1)
    rows = "a0.png,8,8,112,112\nb0.png,8,8,112,112\n"
    Path("in/labels.csv").write_text(f"file,box_x,box_y,box_w,box_h\n{rows}")
    assert is_whole_crop(load_foregrounds(crop="auto")) == [False, True]


def test_mask_takes_precedence_over_the_estimate():
    write_images("in", face_count=1, object_count=2)
    mask = Image.new("L", (128, 128))
    mask.paste(255, (0, 0, 64, 128))
    mask.save("in/mask.png")
    Path("in/labels.csv").write_text("file,mask\na0.png,\nb0.png,mask.png\nb1.png,\n")
    foregrounds = load_foregrounds()
    assert is_whole_crop(foregrounds) == [False, False, True]
    assert foregrounds[1, 16, [4, 27]].tolist() == [255, 0]


def test_detection_in_the_photo_needs_no_confirmation_in_the_crop(monkeypatch):
    write_images("in", face_count=2, object_count=1)
    patch_face_scores(monkeypatch, [0.0] * 3)
    assert is_whole_crop(load_foregrounds(crop="auto")) == [False, False, True]


def test_published_face_dataset_needs_no_confirmation(tmp_path):
    # The images are noise, in which the detector confirms no face.
    root = support.write_miniature_cfp(tmp_path / "cfp")
    assert not any(is_whole_crop(load_foregrounds(dataset="cfp", root=str(root))))


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.9] * 6 + [0.3, 0.01], [False] * 7 + [True]),
        ([0.9] * 2 + [0.3] * 6, [False] * 2 + [True] * 6),
    ],
)
def test_low_score_counts_as_a_face_only_among_faces(monkeypatch, scores, expected):
    write_images("in", face_count=8)
    patch_face_scores(monkeypatch, scores)
    assert is_whole_crop(load_foregrounds()) == expected


def test_no_network_runs_after_the_cache_is_built(monkeypatch):
    write_images("in", face_count=8)
    build_datamodule().prepare_data()
    monkeypatch.setattr(foreground, "_load_network", lambda _: pytest.fail("foreground network"))
    monkeypatch.setattr(crop_scoring, "load_networks", lambda _: pytest.fail("detector"))
    datamodule = build_datamodule(batch_size=4)
    for loader in (datamodule.train_dataloader(), datamodule.val_dataloader()):
        assert not any(is_whole_crop(next(iter(loader))["foreground"]))
    assert 0.2 < datamodule.compute_mean_foreground().mean() < 0.8


def test_missing_column_is_added_without_changing_the_data():
    write_images("in", face_count=5, object_count=1)
    original, expected = build_datamodule().crops, load_foregrounds()
    modified_time = (original.directory / "image.bin").stat().st_mtime_ns
    (directory,) = original.directory.glob("foreground-*")
    shutil.move(directory, directory.with_name("foreground-other-weights"))
    crops = build_datamodule().crops
    assert np.array_equal(crops.columns["foreground"], expected)
    assert list(crops.directory.glob("foreground-*")) == [directory]
    assert (crops.directory / "image.bin").stat().st_mtime_ns == modified_time
    assert (crops.data_hash, crops.split_hash) == (original.data_hash, original.split_hash)


def test_interrupted_column_resumes(monkeypatch):
    write_images("in", face_count=2, object_count=3)
    monkeypatch.setattr(foreground_column, "_MAX_BATCH_SIZE", 2)
    segment_faces, batch_sizes = foreground.segment_faces, []

    def fail_on_second_batch(images, is_face):
        batch_sizes.append(len(images))
        if len(batch_sizes) == 2:
            raise MemoryError
        return segment_faces(images, is_face)

    monkeypatch.setattr(foreground, "segment_faces", fail_on_second_batch)
    with pytest.raises(MemoryError):
        build_datamodule().prepare_data()
    assert is_whole_crop(load_foregrounds()) == [False] * 2 + [True] * 3
    assert batch_sizes == [2, 2, 2, 1]


def test_fully_masked_dataset_has_no_column():
    assert not list(support.build_faces_data().crops.directory.glob("foreground-*"))
