"""The settings, splits and batches of FacesDataModule and PairsDataModule."""

import math

import numpy as np
import pytest
import torch
from PIL import Image

from faceparts.data import splits
from faceparts.data.batches import RandomBatchLoader
from faceparts.data.faces import FacesDataModule
from faceparts.data.pairs import PairsDataModule
from faceparts.data.records import Record
from faceparts.errors import UserError
from faceparts.io.configs import find_config, read_config
from tests import support


def build_pairs_datamodule(root, labels, **settings):
    """Writes 12 uniform images, whose grey level is 20 times their index, and their labels.csv."""
    for index in range(12):
        Image.new("RGB", (40, 40), (20 * index,) * 3).save(root / f"{index:02d}.png")
    (root / "labels.csv").write_text(labels)
    return PairsDataModule(dataset="folder", root=str(root), crop="none", image_size=16, **settings)


@pytest.mark.parametrize(
    ("datamodule_class", "config"), [(FacesDataModule, "hpcapsule"), (PairsDataModule, "mvp")]
)
def test_defaults_equal_the_config(datamodule_class, config):
    expected, defaults = read_config(find_config(config))["data"], datamodule_class().settings
    assert len(expected) >= 7
    assert {name: defaults[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("widest_yaw", -5),
        ("widest_yaw", 400),
        ("widest_yaw", math.nan),
        ("recolour", -0.1),
        ("held_out_yaws", "30"),
        ("held_out_yaws", 30),
        ("held_out_yaws", ["30"]),
        ("held_out_yaws", [True]),
        ("held_out_yaws", [[15, 30]]),
        ("held_out_yaws", [math.nan]),
        ("held_out_yaws", [15, 450]),
    ],
)
def test_invalid_pairs_setting_is_rejected(name, value):
    with pytest.raises(UserError, match=f"--data.{name} is"):
        PairsDataModule(**{name: value})


@pytest.mark.parametrize(
    "yaws",
    [(15, 45), range(15, 46, 30), np.array([15, 45]), torch.tensor([15, 45]), [np.int64(15), 45]],
)
def test_held_out_yaws_become_a_list_of_floats(yaws):
    assert repr(PairsDataModule(held_out_yaws=yaws).held_out_yaws) == "[15.0, 45.0]"


def test_held_out_yaw_beyond_widest_yaw_is_rejected():
    with pytest.raises(UserError, match=r"has 45, but no image within --data\.widest_yaw 30"):
        support.build_pairs_data(held_out_yaws=[15, 45], widest_yaw=30).train_dataloader()


def test_splits_share_no_person_and_respect_labelled_splits():
    records = [Record(f"{index}.jpg", identity=f"p{index % 50}") for index in range(200)]
    assigned = splits.assign_splits(records, 0.1, 0.2)
    assert [list(assigned.values()).count(split) for split in splits.SPLITS] == [36, 4, 10]
    assert splits.assign_splits(records[::-1], 0.1, 0.2) == assigned
    labelled = splits.assign_splits([Record("x.jpg", "p3", "test"), *records], 0.1, 0.2)
    assert [person for person, split in labelled.items() if split == "test"] == ["p3"]
    with pytest.raises(UserError, match="both test and train"):
        splits.assign_splits([Record("a", "p", "test"), Record("b", "p", "train")], 0.1, 0.2)


def test_training_batches_have_no_landmarks_and_loaders_share_no_person():
    module = support.build_faces_data()
    loaders = module.train_dataloader(), module.val_dataloader(), module.test_dataloader()[1]
    train, val, test = (next(iter(loader)) for loader in loaders)
    assert set(train) == set(val) == {"image", "foreground", "row", "person"}
    assert "foreground" not in test
    people = [set(module.crops.person[loader.rows]) for loader in loaders]
    assert sum(map(len, people)) == len(set.union(*people)) == 8


@pytest.mark.parametrize(
    ("build_datamodule", "keys"),
    [
        (support.build_faces_data, ["image", "foreground"]),
        (support.build_pairs_data, ["image", "target", "source", "frontal"]),
    ],
)
def test_batches_stay_uint8_until_they_reach_the_device(build_datamodule, keys):
    module = build_datamodule()
    batch = next(iter(module.train_dataloader()))
    transferred = module.on_after_batch_transfer(batch, 0)
    for key in keys:
        assert batch[key].dtype == torch.uint8
        torch.testing.assert_close(transferred[key], batch[key] / 255)


def test_ranks_partition_each_permutation_and_epochs_differ():
    def load_rows(rank, epoch):
        loader = RandomBatchLoader(
            np.arange(24), 4, lambda rows, _: rows, 3, 0, lambda: epoch, rank, 2
        )
        return np.concatenate(list(loader)).tolist()

    assert sorted(load_rows(0, 0) + load_rows(1, 0)) == list(range(24))
    assert load_rows(0, 1) == load_rows(0, 1) != load_rows(0, 0)


def test_targets_show_the_same_person_under_the_neutral_light_despite_missing_views(tmp_path):
    people = "aaaaabbbcccd"
    rows = "".join(
        f"{i:02d}.png,{people[i]},{15 * (i % 3)},{'Neutral' if i in (0, 1, 5) else 'side'},train\n"
        for i in range(12)
    )
    labels = f"file,identity,yaw,light,split\n{rows}"
    batch = next(iter(build_pairs_datamodule(tmp_path, labels, batch_size=200).train_dataloader()))
    inputs, targets = ((batch[name][:, 0, 0, 0] // 20).tolist() for name in ("image", "target"))
    valid_targets = {"a": {0, 1}, "b": {5}, "c": {8, 9, 10}, "d": {11}}
    for input_index, target_index in zip(inputs, targets, strict=True):
        assert target_index in valid_targets[people[input_index]]
    assert batch["target_yaw"].tolist() == [15 * (index % 3) for index in targets]


def test_mirroring_negates_the_yaws_of_flipped_images():
    batch = dict.fromkeys(["image", "target", "frontal"], torch.arange(4.0).expand(64, 1, 4, 4))
    batch |= dict.fromkeys(["yaw", "target_yaw"], torch.ones(64))
    batch = PairsDataModule(mirror=True).augment_batch(batch)
    is_flipped = batch["target"][:, 0, 0, 0] == 3
    assert 0 < is_flipped.sum() < 64
    assert torch.equal(is_flipped, batch["target_yaw"] < 0)


@pytest.mark.parametrize(
    ("labels", "column"), [("file\n00.png", "identity"), ("file,identity\n00.png,a", "yaw")]
)
def test_pairs_report_a_missing_column(tmp_path, labels, column):
    with pytest.raises(UserError, match=f"needs each image's {column}"):
        build_pairs_datamodule(tmp_path, labels).prepare_data()
