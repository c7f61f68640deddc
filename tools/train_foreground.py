"""Trains the shipped foreground network. `make outline` runs it; docs/model-card.md lists its data."""

from pathlib import Path

import torch
from jsonargparse import auto_cli
from torch import Tensor
from torch.nn import functional

from faceparts.data.datamodule import subsample_indices
from faceparts.data.faces import FacesDataModule
from faceparts.detection.foreground import INPUT_SIZE
from faceparts.nn.backbones import Backbone
from faceparts.nn.precision import autocast_if_supported
from tools.foreground_training import compute_pseudo_masks, train_student

_PHOTO_COUNT, _RENDERED_COUNT, _TEACHER_SAMPLE_COUNT = 3000, 2000, 400


def main(fairface: Path, out: Path, steps: int = 2500) -> None:
    """Trains the network that estimates missing face masks.

    Args:
        fairface: FairFace's directory. Only its training list is used.
        out: Path of the weights file to write.
        steps: Number of optimizer steps, of 64 faces each.
    """
    torch.manual_seed(0)
    real = FacesDataModule(dataset="fairface", root=str(fairface), image_size=INPUT_SIZE).crops
    synthetic = FacesDataModule(subset="varied", image_size=INPUT_SIZE).crops
    photos = real.image_store.load_images(
        subsample_indices(real.get_row_indices("train"), _PHOTO_COUNT)
    )
    rows = subsample_indices(synthetic.get_row_indices("train"), _RENDERED_COUNT)
    rendered, masks = (
        synthetic.image_store.load_images(rows),
        synthetic.image_store.load_foregrounds(rows),
    )

    backbone = Backbone("vit_small_patch14_dinov2.lvd142m", [11], 168).eval().requires_grad_(False)
    backbone.download()

    def extract_features(images: Tensor) -> Tensor:
        with autocast_if_supported(images):
            return functional.normalize(backbone(images)[0].float())

    pseudo_masks = compute_pseudo_masks(
        extract_features, rendered[:_TEACHER_SAMPLE_COUNT], masks[:_TEACHER_SAMPLE_COUNT], photos
    )
    network = train_student(torch.cat([photos, rendered]), torch.cat([pseudo_masks, masks]), steps)
    torch.save(network.state_dict(), out)


if __name__ == "__main__":
    auto_cli(main, as_positional=False)
