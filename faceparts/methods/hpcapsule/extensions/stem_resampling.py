"""Converts a `ResidualTrunk` to another image size, on which only its first convolution depends."""

import torch
from torch import Tensor, nn

from faceparts.methods.hpcapsule.encoder import ResidualTrunk


def resample_stem_weights(source: nn.Module, destination: nn.Module) -> dict[str, Tensor]:
    """Returns, by state-dict key, the stems of `source` at the kernel sizes of `destination`.

    Each weight is divided among the new taps that cover its part of the image. At twice the size,
    the new stem therefore computes exactly the old one's output for the downsampled image.
    """
    weights = {}
    for name, trunk in destination.named_modules():
        if isinstance(trunk, ResidualTrunk):
            key = f"{name}.0.0"
            old, new = source.get_submodule(key), destination.get_submodule(key)
            assert isinstance(old, nn.Conv2d)
            assert isinstance(new, nn.Conv2d)
            if old.stride != new.stride:
                overlaps = _compute_overlaps(old, new)
                weights[f"{key}.weight"] = overlaps @ old.weight.detach() @ overlaps.T
    return weights


def _compute_overlaps(old: nn.Conv2d, new: nn.Conv2d) -> Tensor:
    """Returns the [new taps, old taps] fraction of each old tap that lies in each new one."""
    old_edges, new_edges = (
        (torch.arange(layer.kernel_size[0] + 1) - int(layer.padding[0])) / layer.stride[0]
        for layer in (old, new)
    )
    new_edges[0], new_edges[-1] = -torch.inf, torch.inf  # so that no weight is lost
    starts = torch.maximum(new_edges[:-1, None], old_edges[:-1])
    ends = torch.minimum(new_edges[1:, None], old_edges[1:])
    return (ends - starts).relu() * old.stride[0]
