"""Renders what HP-Capsule has learned: its reconstructions and its templates."""

import torch
from torch import Tensor

from faceparts.methods.hpcapsule.decoder import compute_foreground
from faceparts.methods.hpcapsule.extensions.network import ExtendedCapsuleNetwork
from faceparts.methods.illumination import estimate_illumination

_HIDDEN_COLOUR = (0.1, 0.15, 0.3)


def render_reconstructions(network: ExtendedCapsuleNetwork, images: Tensor) -> Tensor:
    """Returns the mixture's mean for [B, 3, S, S] images, under each image's own illumination."""
    decoder, bank, size = network.decoder, network.bank, images.shape[-1]
    subparts = network.encode(images)
    pose, presence = subparts.pose, subparts.presence[..., None]
    texel_weights = (bank.visibility - bank.activation.cutoff).relu()
    values = decoder.template_values.where(bank.visibility >= bank.activation.gate, -1)
    coverage = decoder.render_maps(pose, presence, texel_weights, size)
    total = decoder.render_maps(pose, presence * subparts.colour, texel_weights * values, size)
    mean, foreground = total / (coverage + 1e-6), compute_foreground(coverage)
    mean = ((mean + 1) / 2 if network.settings.signed else mean).clamp(0, 1) * foreground
    if network.settings.pixels == "plain":
        return mean
    return mean * estimate_illumination(images, foreground[:, 0], network.settings.flatten_light)


def render_templates(network: ExtendedCapsuleNetwork) -> Tensor:
    """Returns [K, 3, T, T] images: each template where it is visible, and blue where it is hidden."""
    bank = network.bank
    is_visible = bank.visibility > max(bank.activation)
    hidden = bank.texels.new_tensor(_HIDDEN_COLOUR)[:, None, None]
    return torch.where(is_visible[:, None], bank.templates[:, None], hidden)
