"""The input layout and the autograd function that the numba and Triton backends share.

A texture is a template's [T + 3, T + 3, 2] texels, visibility then grey value, in a border of zeros:
one texel wide before the template, and two after it so that rounding cannot read past the end.
Images are [B, 3, H, W] and colours [B, K, 3]. `constants` holds the activation's two thresholds and
1 / (2 sigma^2).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from faceparts.ops.activation import Activation
from faceparts.types import Number


class Operands(NamedTuple):
    images: list[Tensor]  # one batch for the mixture, and none for part maps
    differentiable: list[Tensor]  # the inverse poses first, and the textures last
    bounds: Tensor
    constants: Tensor


class Kernels(NamedTuple):
    """The two passes of one operation.

    Attributes:
        forward: Takes the operands and the result tensor to fill.
        backward: Takes the operands, the result's gradient and the zeroed gradients to fill.
    """

    forward: Callable[..., None]
    backward: Callable[..., None]


def _pack_textures(visibility: Tensor, templates: Tensor) -> Tensor:
    return functional.pad(torch.stack([visibility, templates], -1), (0, 0, 1, 2, 1, 2))


def _compute_visible_bounds(textures: Tensor, cutoff: Number) -> Tensor:
    """Returns [K, 4]: the column range, then the row range, where visibility can exceed `cutoff`."""
    visible, side = textures[..., 0] > cutoff, textures.shape[1]
    is_occupied = torch.stack([visible.any(1), visible.any(2)], 1)
    indices = torch.arange(side, device=textures.device)
    low = torch.where(is_occupied, indices - 1, side).amin(2)
    high = torch.where(is_occupied, indices + 1, 0).amax(2)
    return torch.stack([low, high], -1).flatten(1).to(textures.dtype)


class _FusedFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        kernels: Kernels,
        shape: tuple[int, ...],
        constants: list[Number],
        images: list[Tensor],
        *differentiable: Tensor,
    ) -> Tensor:
        textures = differentiable[-1]
        # Filled on the device: copying a list there would make the host wait.
        one = textures.new_ones(1)
        constant_tensor = torch.cat([one * value for value in constants])
        images, contiguous = ([t.contiguous() for t in group] for group in (images, differentiable))
        operands = Operands(
            images, contiguous, _compute_visible_bounds(textures, constants[0]), constant_tensor
        )
        result = textures.new_empty(shape)
        kernels.forward(operands, result)
        ctx.save_for_backward(*images, *contiguous, operands.bounds, constant_tensor)
        ctx.kernels, ctx.image_count = kernels, len(images)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, bounds, constants = ctx.saved_tensors
        operands = Operands(
            tensors[: ctx.image_count], tensors[ctx.image_count :], bounds, constants
        )
        gradients = [torch.zeros_like(tensor) for tensor in operands.differentiable]
        ctx.kernels.backward(operands, d_result.contiguous(), *gradients)
        return None, None, None, None, *gradients


@dataclass(frozen=True)
class FusedBackend:
    """Implements the reference backend's two functions with two pairs of kernels."""

    mixture_kernels: Kernels
    part_map_kernels: Kernels

    def mixture(
        self,
        image: Tensor,
        inverse_pose: Tensor,
        presence: Tensor,
        colour: Tensor,
        templates: Tensor,
        visibility: Tensor,
        sigma: Number,
        activation: Activation,
    ) -> tuple[Tensor, ...]:
        batch_size, channel_count, height, width = image.shape
        if channel_count < 3:  # zero channels add no error, and the kernels' loops stay unrolled
            image = functional.pad(image, (0, 0, 0, 0, 0, 3 - channel_count))
            colour = functional.pad(colour, (0, 3 - channel_count))
        shape, constants = (batch_size, 2, height, width), [*activation, 1 / (2 * sigma**2)]
        differentiable = inverse_pose, presence, colour, _pack_textures(visibility, templates)
        sums: Tensor = _FusedFunction.apply(
            self.mixture_kernels, shape, constants, [image], *differentiable
        )
        return sums.unbind(1)

    def part_maps(
        self,
        inverse_pose: Tensor,
        mixing_weights: Tensor,
        visibility: Tensor,
        size: tuple[int, int],
        activation: Activation,
    ) -> Tensor:
        shape = len(mixing_weights), mixing_weights.shape[2], *size
        differentiable = (
            inverse_pose,
            mixing_weights,
            _pack_textures(visibility, torch.zeros_like(visibility)),
        )
        maps: Tensor = _FusedFunction.apply(
            self.part_map_kernels, shape, [activation.cutoff], [], *differentiable
        )
        return maps
