"""All that the figures need from HP-Capsule and MVP beyond the protocols in `faceparts.types`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.methods.hpcapsule import drawing
from faceparts.methods.hpcapsule.network import CapsuleNetwork
from faceparts.methods.mvp.network import MultiViewPerceptron
from faceparts.nn.filters import normalise_local_contrast, resize_by_averaging


def is_hpcapsule(network: Any) -> bool:
    return isinstance(network, CapsuleNetwork)


def is_mvp(network: Any) -> bool:
    return isinstance(network, MultiViewPerceptron)


def render_templates(network: Any) -> Tensor:
    """Returns HP-Capsule's [K, 3, T, T] templates."""
    return drawing.render_templates(network)


def reconstruct_images(network: Any, images: Tensor) -> Tensor:
    """Returns HP-Capsule's reconstructions of [B, 3, H, W] images."""
    return drawing.render_reconstructions(network, images)


def compute_heat_maps(network: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    """Sums each of HP-Capsule's subparts' mixing weights over [N, 3, H, W] images.

    Returns:
        The [K, H, W] sums, and the [K] subpart indices in descending order of detail times usage.
    """
    sums = []
    for chunk in images.split(16):
        subparts = network.encode(chunk)
        weights = network.decoder.render_visibility(
            subparts.pose, subparts.presence.diag_embed(), images.shape[-1]
        )
        sums.append(weights.sum(0))
    heat_maps = torch.stack(sums).sum(0)
    return heat_maps, (network.subpart_weights * heat_maps.sum((1, 2))).argsort(descending=True)


def select_view_codes(network: Any, h2: Tensor, images: Tensor) -> Tensor:
    """Selects, among MVP's samples of the prior, the code that best reconstructs each image.

    No yaw is used.

    Args:
        network: An MVP network.
        h2: [N, D] the identity features of `images`.
        images: [N, C, H, W].

    Returns:
        One view code per image.
    """
    candidates, codes = network.code_sampler.fixed_codes, []
    targets = normalise_local_contrast(resize_by_averaging(images, network.decoder.output_size))
    for identity, target in zip(h2, targets, strict=True):
        outputs = network.decoder(identity[None], candidates[None]).image.view(-1, *target.shape)
        similarity = functional.cosine_similarity(
            normalise_local_contrast(outputs).flatten(1), target.flatten()
        )
        codes.append(candidates[similarity.argmax()])
    return torch.stack(codes)
