"""The part maps (Eq. 9) and their gradients, parallelized as in `numba_mixture`."""

import numpy as np
from numba import prange

from faceparts.ops import footprint
from faceparts.ops.footprint import VALUE, VISIBILITY, clamp_min, load_field, store_field
from faceparts.ops.jit import compile_parallel, compile_serial
from faceparts.ops.simd import arange_like, load, reduce_sum, store, where


@compile_serial
def _forward_image(
    b: np.int64, inputs: tuple[np.ndarray, ...], maps: np.ndarray, width: int
) -> None:
    inverse_pose, mixing_weights, textures, bounds, constants = inputs
    (part_count, height, stride), cutoff = maps.shape, constants[0]
    workspace = footprint.allocate_workspace(textures, height, width, stride)
    maps[:] = 0
    for k in range(len(textures)):
        run_count = footprint.sample_texture(
            workspace, textures[k], inverse_pose[b, k], bounds[k], cutoff, False, False
        )
        for part in range(part_count):
            mixing_weight = mixing_weights[b, k, part]
            for run in range(run_count if mixing_weight != 0 else 0):
                pixel = part * height * stride + footprint.get_pixel_offset(workspace, run)
                activated_visibility = clamp_min(load_field(workspace, run, VISIBILITY) - cutoff, 0)
                store(maps, pixel, load(maps, pixel) + mixing_weight * activated_visibility)


@compile_parallel
def forward(inputs: tuple[np.ndarray, ...], maps: np.ndarray, width: int) -> None:
    """Fills [B, M, H, W] `maps`."""
    for b in prange(len(maps)):
        _forward_image(np.int64(b), inputs, maps[b], width)


@compile_serial
def _backward_subpart(
    k: np.int64,
    inputs: tuple[np.ndarray, ...],
    d_maps: np.ndarray,
    width: int,
    gradients: tuple[np.ndarray, ...],
) -> None:
    inverse_pose, mixing_weights, textures, bounds, constants = inputs
    d_inverse_pose, d_mixing_weights, d_textures = gradients
    (batch_size, part_count, height, stride), cutoff = d_maps.shape, constants[0]
    workspace = footprint.allocate_workspace(textures, height, width, stride)
    d_cells, zero = footprint.allocate_cell_gradients(textures[k]), 0 * arange_like(textures)
    for b in range(batch_size):
        run_count = footprint.sample_texture(
            workspace, textures[k], inverse_pose[b, k], bounds[k], cutoff, False, True
        )
        # VALUE is unused here, so it accumulates visibility's gradient.
        for run in range(run_count):
            store_field(workspace, run, VALUE, zero)
        for part in range(part_count):
            mixing_weight = mixing_weights[b, k, part]
            d_mixing_weight = zero
            plane = (b * part_count + part) * height * stride
            for run in range(run_count):
                d_map = load(d_maps, plane + footprint.get_pixel_offset(workspace, run))
                d_mixing_weight += d_map * clamp_min(
                    load_field(workspace, run, VISIBILITY) - cutoff, 0
                )
                store_field(
                    workspace, run, VALUE, load_field(workspace, run, VALUE) + d_map * mixing_weight
                )
            d_mixing_weights[b, k, part] = reduce_sum(d_mixing_weight)
        for run in range(run_count):
            store_field(
                workspace,
                run,
                VISIBILITY,
                where(
                    load_field(workspace, run, VISIBILITY) > cutoff,
                    load_field(workspace, run, VALUE),
                    0,
                ),
            )
        footprint.backpropagate(workspace, run_count, False, d_cells, d_inverse_pose[b, k])
    footprint.fold_cell_gradients(d_cells, d_textures[k])


@compile_parallel
def backward(
    inputs: tuple[np.ndarray, ...],
    d_maps: np.ndarray,
    width: int,
    gradients: tuple[np.ndarray, ...],
) -> None:
    """Fills the gradients of the inverse poses, mixing weights and textures."""
    for k in prange(len(gradients[-1])):
        _backward_subpart(np.int64(k), inputs, d_maps, width, gradients)
