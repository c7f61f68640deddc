"""Adds a frontalizer to the weights of tools/train_mvp.py. docs/model-card-mvp.md lists the data."""

from pathlib import Path
from typing import Any

import torch
from jsonargparse import auto_cli
from torch import Tensor

from faceparts.data.crops import FaceCropDataset
from faceparts.data.faces import FacesDataModule
from faceparts.data.pairs import PairsDataModule
from faceparts.io import checkpoints
from faceparts.io.configs import read_recipe
from faceparts.methods import provenance
from faceparts.methods.mvp.extensions.frontalizer import GENERATOR_SIZE, Frontalizer
from faceparts.methods.mvp.extensions.half_face import LOCATOR_SIZE, mirror_left_facing
from faceparts.methods.mvp.module import MVP
from faceparts.training.export import redact_checkpoint
from tools.frontalizer import data, generator, locator
from tools.train_mvp import MirroredPhotos

_PREFIX = "network.synthesizer.frontalizer."
_MAX_TARGET_YAW = 6  # degrees, of the photos that the generator learns to draw
_MIN_TURNED_YAW = 25  # degrees. Few photos are turned further, so the locator gets all of those
_UNTURNED_STRIDE = 4  # and one in this many of the others


def train_frontalizer(
    rendered: FaceCropDataset,
    london: FaceCropDataset,
    photos: Tensor,
    photo_yaw: Tensor,
    locator_steps: int,
    generator_steps: int,
) -> Frontalizer:
    """Trains on the crops' training splits, and on [N, 3, S, S] uint8 `photos` with their yaws."""
    torch.manual_seed(0)
    frontalizer, studio = Frontalizer().eval(), data.load_studio_pairs(london)
    is_used = (photo_yaw.abs() > _MIN_TURNED_YAW) | (
        torch.arange(len(photos)) % _UNTURNED_STRIDE == 0
    )
    frontalizer.locator = locator.train_locator(
        data.load_rendered_faces(rendered),
        studio,
        mirror_left_facing(photos[is_used], photo_yaw[is_used]),
        locator_steps,
    )
    torch.manual_seed(1)
    with torch.no_grad():
        frontalizer.warp = locator.fit_warp(frontalizer.locator(studio.targets[:, :3]))
    pairs = generator.warp_studio_pairs(frontalizer, studio)
    generator.fit_frontal_offsets(frontalizer.to_frontal_offsets, pairs, frontalizer.warp.template)
    is_frontal = photo_yaw.abs() <= photo_yaw.abs().min().clamp(min=_MAX_TARGET_YAW)
    faces = generator.warp_frontal_photos(frontalizer, photos[is_frontal])
    generator.train_generator(frontalizer, pairs, faces, generator_steps)
    return frontalizer


def add_frontalizer(
    fairface: Path,
    london: Path,
    ckpt_path: Path,
    photos: int = 8000,
    people: int = 600,
    locator_steps: int = 6000,
    generator_steps: int = 3500,
) -> None:
    """Trains a frontalizer, and writes it into an exported checkpoint.

    Args:
        fairface: FairFace's directory. Only its training list is used.
        london: London's directory. Its validation and test people are excluded.
        ckpt_path: The output of tools/train_mvp.py. Its model labels FairFace's yaws.
        photos: How many of FairFace's crops to use.
        people: How many people to render.
        locator_steps: The locator's training steps.
        generator_steps: The generator's training steps.
    """
    checkpoint = checkpoints.read_checkpoint(ckpt_path)
    rendered = PairsDataModule(
        **read_recipe("shipped-mvp")["data"] | {"people": people, "image_size": LOCATOR_SIZE}
    )
    studio = PairsDataModule(
        dataset="london", root=str(london), crop="detect", image_size=GENERATOR_SIZE, colour=True
    )
    crops = FacesDataModule(dataset="fairface", root=str(fairface), image_size=128)
    wild = MirroredPhotos(crops, photos, GENERATOR_SIZE)
    wild.estimate_yaws(MVP.from_checkpoint(checkpoint))
    assert wild.yaw is not None
    frontalizer = train_frontalizer(
        rendered.crops, studio.crops, wild.images, wild.yaw, locator_steps, generator_steps
    )

    record: Any = checkpoint[checkpoints.KEY]
    training_sets = [x.describe_provenance()["trained_on"][0] for x in (rendered, studio)]
    record = provenance.merge_training_sets(record, {"trained_on": [*training_sets, wild.record]})
    record["model"]["shipped_frontalizer"] = True
    weights = {_PREFIX + key: _convert_to_half(x) for key, x in frontalizer.state_dict().items()}
    updated = {checkpoints.KEY: record, "state_dict": checkpoint["state_dict"] | weights}
    checkpoints.write_checkpoint(redact_checkpoint(updated, keep_digests=True), ckpt_path)


def _convert_to_half(tensor: Tensor) -> Tensor:
    return tensor.half() if tensor.is_floating_point() else tensor


if __name__ == "__main__":
    auto_cli(add_frontalizer, as_positional=False)
