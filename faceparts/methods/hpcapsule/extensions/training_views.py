"""What the encoder sees in training: an augmented crop, or a coarse view and then an aligned one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from faceparts.methods.hpcapsule.objective import EncodedBatch
from faceparts.nn import affine, augment

_COARSE_JITTER = {"rotation": 30, "zoom": 0.25, "shift": 0.08, "mirror": True}
_FINE_JITTER = {"rotation": 6, "zoom": 0.06, "shift": 0.025, "mirror": False}


class InputAugmentation(NamedTuple):
    """Changes that only the encoder sees, so that it learns to be invariant to them."""

    colour_jitter: float
    greyscale_probability: float
    erasing_probability: float

    def apply(self, images: Tensor, strength: float = 1) -> Tensor:
        if self.colour_jitter:
            images = augment.jitter_colour(images, strength * self.colour_jitter)
        if self.greyscale_probability:
            images = augment.apply_random_greyscale(images, self.greyscale_probability)
        if self.erasing_probability:
            images = augment.apply_random_occlusion(images, strength * self.erasing_probability)
        return images


@dataclass
class TwoLookBatch(EncodedBatch):
    """The aligned view, with the subparts' positions.

    Attributes:
        look_positions: [B, 2, K, 2] from the coarse and the aligned view, both in the crop's frame.
        aligned_positions: [B, K, 2] in the aligned view's frame.
    """

    look_positions: Tensor
    aligned_positions: Tensor


def encode_one_look(
    network: Any, images: Tensor, foreground: Tensor, augmentation: InputAugmentation
) -> EncodedBatch:
    encoder_input = augmentation.apply(images) if network.training else images
    return EncodedBatch(images, foreground, network.encoder(encoder_input))


def encode_two_looks(
    network: Any, images: Tensor, foreground: Tensor, augmentation: InputAugmentation
) -> TwoLookBatch:
    """Encodes a strongly jittered view, aligns the face by the result, and encodes that."""
    bank = network.bank

    def sample_jitter(limits: dict[str, Any]) -> Tensor:
        if network.training:
            return augment.sample_warps(images, **limits)
        return torch.eye(2, 3, device=images.device).expand(len(images), 2, 3)

    def encode(view: Tensor, strength: float) -> Any:
        return network.encoder(augmentation.apply(view, strength) if network.training else view)

    coarse = sample_jitter(_COARSE_JITTER)
    coarse_positions = bank.compute_positions(encode(augment.warp(images, coarse), 1).pose)
    alignment = affine.compose(
        coarse, network.aligner.estimate_transform(coarse_positions.detach())
    )
    fine = affine.compose(affine.clamp_similarity(alignment), sample_jitter(_FINE_JITTER))
    aligned = augment.warp(torch.cat([images, foreground[:, None]], 1), fine)
    subparts = encode(aligned[:, :-1], 0.5)
    look_positions = [
        affine.transform_points(coarse, coarse_positions),
        affine.transform_points(fine, bank.compute_positions(subparts.pose)),
    ]
    return TwoLookBatch(
        aligned[:, :-1],
        aligned[:, -1],
        subparts,
        torch.stack(look_positions, 1),
        bank.compute_positions(subparts.pose),
    )
