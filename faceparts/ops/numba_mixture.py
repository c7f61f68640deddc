"""The mixture's sums (Eq. 5) and their gradients, one footprint at a time.

The forward pass gives each thread whole images, and the backward pass whole subparts. So no two
threads accumulate into one element, and the result does not depend on the thread count.
"""

import numpy as np
from numba import prange

from faceparts.ops import footprint
from faceparts.ops.footprint import (
    GAUSSIAN,
    VALUE,
    VISIBILITY,
    Real,
    Workspace,
    clamp_min,
    load_field,
    store_field,
)
from faceparts.ops.jit import compile_inline, compile_parallel, compile_serial
from faceparts.ops.simd import Lanes, arange_like, load, reduce_sum, store, where

_CACHE_BLOCK_PIXELS = 2**18  # the backward pass finishes all subparts on this many pixels at a time


@compile_inline
def _compute_errors(
    image: np.ndarray, pixel: int, colour: tuple[Real, Real, Real], value: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    plane = image.shape[1] * image.shape[2]
    return (
        load(image, pixel) - colour[0] * value,
        load(image, pixel + plane) - colour[1] * value,
        load(image, pixel + 2 * plane) - colour[2] * value,
    )


@compile_inline
def _evaluate_gaussian(
    workspace: Workspace,
    run_count: int,
    image: np.ndarray,
    colour: tuple[Real, Real, Real],
    gate: Real,
    exponent_scale: Real,
) -> None:
    """Applies Eq. 4's gate to VALUE, and fills GAUSSIAN with the Gaussian of the colour error."""
    for run in range(run_count):
        value = where(
            load_field(workspace, run, VISIBILITY) < gate, -1, load_field(workspace, run, VALUE)
        )
        red, green, blue = _compute_errors(
            image, footprint.get_pixel_offset(workspace, run), colour, value
        )
        store_field(workspace, run, VALUE, value)
        store_field(
            workspace, run, GAUSSIAN, -exponent_scale * (red * red + green * green + blue * blue)
        )
    for run in range(run_count):  # exp(x), as a series in x / 64 that is squared six times
        exponent = load_field(workspace, run, GAUSSIAN)
        x = where(exponent < -40, -40, exponent) * (1 / 64)
        square = x * x
        low = 1 + x + square * (1 / 2 + x * (1 / 6))
        high = 1 / 24 + x * (1 / 120) + square * (1 / 720 + x * (1 / 5040) + square * (1 / 40320))
        power = low + square * square * high
        for _ in range(6):
            power *= power
        store_field(workspace, run, GAUSSIAN, power)


@compile_serial
def _forward_image(
    b: np.int64, inputs: tuple[np.ndarray, ...], sums: np.ndarray, width: int
) -> None:
    images, inverse_pose, presence, colours, textures, bounds, constants = inputs
    image, (height, stride) = images[b], sums.shape[1:]
    cutoff, gate, exponent_scale = constants[0], constants[1], constants[2]
    workspace = footprint.allocate_workspace(textures, height, width, stride)
    likelihood, total_weight = sums[0], sums[1]
    sums[:] = 0
    for k in range(len(textures)):
        subpart_presence = presence[b, k]
        colour = (colours[b, k, 0], colours[b, k, 1], colours[b, k, 2])
        run_count = footprint.sample_texture(
            workspace, textures[k], inverse_pose[b, k], bounds[k], cutoff, True, False
        )
        _evaluate_gaussian(workspace, run_count, image, colour, gate, exponent_scale)
        for run in range(run_count):
            pixel = footprint.get_pixel_offset(workspace, run)
            weight = subpart_presence * clamp_min(
                load_field(workspace, run, VISIBILITY) - cutoff, 0
            )
            store(
                likelihood,
                pixel,
                load(likelihood, pixel) + weight * load_field(workspace, run, GAUSSIAN),
            )
            store(total_weight, pixel, load(total_weight, pixel) + weight)


@compile_parallel
def forward(inputs: tuple[np.ndarray, ...], sums: np.ndarray, width: int) -> None:
    """Fills [B, 2, H, W] `sums` with the likelihood and the total weight."""
    for b in prange(len(sums)):
        _forward_image(np.int64(b), inputs, sums[b], width)


@compile_serial
def _backward_subpart(
    k: np.int64,
    group: tuple[int, int],
    inputs: tuple[np.ndarray, ...],
    d_sums: np.ndarray,
    width: int,
    gradients: tuple[np.ndarray, ...],
) -> None:
    images, inverse_pose, presence, colours, textures, bounds, constants = inputs
    d_inverse_pose, d_presence, d_colour, d_textures = gradients
    cutoff, gate, exponent_scale = constants[0], constants[1], constants[2]
    workspace = footprint.allocate_workspace(textures, images.shape[2], width, images.shape[3])
    d_cells = footprint.allocate_cell_gradients(textures[k])
    for b in range(group[0], group[1]):
        image, d_likelihood, d_total_weight = images[b], d_sums[b, 0], d_sums[b, 1]
        subpart_presence = presence[b, k]
        colour = (colours[b, k, 0], colours[b, k, 1], colours[b, k, 2])
        run_count = footprint.sample_texture(
            workspace, textures[k], inverse_pose[b, k], bounds[k], cutoff, True, True
        )
        _evaluate_gaussian(workspace, run_count, image, colour, gate, exponent_scale)
        mean_gradient_scale = subpart_presence * (exponent_scale + exponent_scale)
        d_subpart_presence = d_red = d_green = d_blue = 0 * arange_like(textures)
        for run in range(run_count):
            pixel = footprint.get_pixel_offset(workspace, run)
            visibility = load_field(workspace, run, VISIBILITY)
            value = load_field(workspace, run, VALUE)
            activated_visibility = clamp_min(visibility - cutoff, 0)
            d_gaussian_weight = load(d_likelihood, pixel) * load_field(workspace, run, GAUSSIAN)
            d_weight = d_gaussian_weight + load(d_total_weight, pixel)
            d_mean = d_gaussian_weight * activated_visibility * mean_gradient_scale
            red, green, blue = _compute_errors(image, pixel, colour, value)
            d_subpart_presence += d_weight * activated_visibility
            d_red += d_mean * value * red
            d_green += d_mean * value * green
            d_blue += d_mean * value * blue
            d_value = d_mean * (red * colour[0] + green * colour[1] + blue * colour[2])
            store_field(
                workspace,
                run,
                VISIBILITY,
                where(visibility > cutoff, d_weight * subpart_presence, 0),
            )
            store_field(workspace, run, VALUE, where(visibility < gate, 0, d_value))
        d_presence[b, k] = reduce_sum(d_subpart_presence)
        for channel, sums in enumerate((d_red, d_green, d_blue)):
            d_colour[b, k, channel] = reduce_sum(sums)
        footprint.backpropagate(workspace, run_count, True, d_cells, d_inverse_pose[b, k])
    footprint.fold_cell_gradients(d_cells, d_textures[k])


@compile_parallel
def backward(
    inputs: tuple[np.ndarray, ...],
    d_sums: np.ndarray,
    width: int,
    gradients: tuple[np.ndarray, ...],
) -> None:
    """Fills the gradients of the inverse poses, presences, colours and textures."""
    group_size = max(_CACHE_BLOCK_PIXELS // (d_sums.shape[2] * d_sums.shape[3]), 1)
    for first in range(0, len(d_sums), group_size):
        group = first, min(first + group_size, len(d_sums))
        for k in prange(len(gradients[-1])):
            _backward_subpart(np.int64(k), group, inputs, d_sums, width, gradients)
