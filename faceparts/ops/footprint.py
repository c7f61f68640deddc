"""Finds a subpart's footprint, the pixels that its visible texels cover, and samples it there (numba).

The unit of work is a run: eight adjacent pixels of one row. Rows are padded to a whole number of
runs. A run may extend past the visible texels, where its pixels have zero weight. (u, v) are the
column and row in a texture, and a cell is the square between four texels.
"""

from typing import Any, NamedTuple

import numpy as np

from faceparts.ops.jit import compile_inline
from faceparts.ops.simd import (
    LANES,
    Lanes,
    any_true,
    arange_like,
    floor,
    gather_four,
    load,
    reduce_sum,
    scatter_four,
    store,
    where,
)

Real = Any  # float32 or float64, as the arrays are

# The table's fields for each run. VALUE is the template's; DU and DV are derivatives in u and v.
U_FRACTION, V_FRACTION, VISIBILITY, VALUE = range(4)
VISIBILITY_DU, VISIBILITY_DV, VALUE_DU, VALUE_DV, GAUSSIAN = range(4, 9)
_FIELDS = 9


class Workspace(NamedTuple):
    """Scratch buffers that fit one footprint of any size."""

    table: np.ndarray
    texels: np.ndarray  # the index of each pixel's cell, which is that of its upper left texel
    columns: np.ndarray  # of each run's first pixel
    rows: np.ndarray
    spans: np.ndarray  # for eight rows, the first columns and then the run counts
    height: int
    width: int  # without the padding
    stride: int  # with the padding


@compile_inline
def allocate_workspace(textures: np.ndarray, height: int, width: int, stride: int) -> Workspace:
    runs = height * stride // LANES + LANES
    return Workspace(
        np.empty(runs * _FIELDS * LANES, textures.dtype),
        np.empty(runs * LANES, np.int32),
        np.empty(runs, np.int32),
        np.empty(runs, np.int32),
        np.empty(2 * LANES, np.int32),
        height,
        width,
        stride,
    )


@compile_inline
def load_field(workspace: Workspace, run: int, field: int) -> Lanes:
    return load(workspace.table, (run * _FIELDS + field) * LANES)


@compile_inline
def store_field(workspace: Workspace, run: int, field: int, lanes: Lanes) -> None:
    store(workspace.table, (run * _FIELDS + field) * LANES, lanes)


@compile_inline
def get_pixel_offset(workspace: Workspace, run: int) -> int:
    return workspace.rows[np.uint64(run)] * workspace.stride + workspace.columns[np.uint64(run)]


@compile_inline
def clamp_min(lanes: Lanes, low: Any) -> Lanes:
    """Clamps from below. NaN becomes `low`, which keeps a diverged pose's reads inside the arrays."""
    return where(lanes > low, lanes, low)


@compile_inline
def _clamp_max(lanes: Lanes, high: Any) -> Lanes:
    return where(lanes < high, lanes, high)


@compile_inline
def _solve_interval(slope: float, start: Lanes, low: float, high: float) -> tuple[Lanes, Lanes]:
    """Returns the interval of x in which low < slope * x + start < high."""
    scale = 1 / slope if abs(slope) > 1e-12 else 1e12
    first, last = (low, high) if scale > 0 else (high, low)
    return (first - start) * scale, (last - start) * scale


@compile_inline
def _compute_row_range(u: Any, v: Any, bounds: np.ndarray, height: int) -> tuple[int, int]:
    (u_x, u_y, u_0), (v_x, v_y, v_0) = u, v
    left, right, top, bottom = bounds[0], bounds[1], bounds[2], bounds[3]
    if not (left < right and np.isfinite(u_0 + v_0)):
        return 0, 0
    determinant = u_x * v_y - u_y * v_x
    if abs(determinant) < 1e-9:
        return 0, height
    centre = (u_x * ((top + bottom) / 2 - v_0) - v_x * ((left + right) / 2 - u_0)) / determinant
    radius = (abs(u_x) * (bottom - top) + abs(v_x) * (right - left)) / (2 * abs(determinant))
    if not (centre + radius >= 0 and centre - radius < height):  # also true for NaN
        return 0, 0
    return int(np.ceil(max(centre - radius, 0.0))), int(min(centre + radius, height - 1.0)) + 1


@compile_inline
def _list_runs(workspace: Workspace, u: Any, v: Any, bounds: np.ndarray) -> int:
    """Lists the runs that cover the pixels within a texture's `bounds`, and returns their count."""
    lane, run_count = arange_like(workspace.table), 0
    first_row, stop_row = _compute_row_range(u, v, bounds, workspace.height)
    for top in range(first_row, stop_row, LANES):
        u_low, u_high = _solve_interval(u[0], u[1] * (top + lane) + u[2], bounds[0], bounds[1])
        v_low, v_high = _solve_interval(v[0], v[1] * (top + lane) + v[2], bounds[2], bounds[3])
        start = floor(_clamp_max(clamp_min(clamp_min(u_low, v_low), -1), workspace.width)) + 1
        last = floor(_clamp_max(clamp_min(_clamp_max(u_high, v_high), -1), workspace.width - 1))
        runs = clamp_min(floor((last - start) * (1 / LANES)) + 1, 0)
        store(workspace.spans, 0, _clamp_max(start, workspace.stride - LANES * runs))
        store(workspace.spans, LANES, runs)
        for row in range(min(LANES, stop_row - top)):
            # Eight runs at a time, with no branch to mispredict; the next row overwrites the excess.
            for offset in range(0, workspace.spans[LANES + row], LANES):
                store(
                    workspace.columns,
                    run_count + offset,
                    workspace.spans[row] + LANES * (offset + lane),
                )
                store(workspace.rows, run_count + offset, 0 * lane + (top + row))
            run_count += workspace.spans[LANES + row]
    return run_count


@compile_inline
def _compute_texel_mapping(
    workspace: Workspace, inverse_pose: np.ndarray, axis: int, side: int
) -> tuple[Any, Any, Any]:
    """Returns a texture coordinate's step per column, its step per row and its value at pixel 0."""
    half_side = (side - 3) / 2
    per_column = 2 * half_side * inverse_pose[axis, 0] / workspace.width
    per_row = 2 * half_side * inverse_pose[axis, 1] / workspace.height
    to_corner = (per_column * (1 - workspace.width) + per_row * (1 - workspace.height)) / 2
    return per_column, per_row, half_side * (inverse_pose[axis, 2] + 1) + 0.5 + to_corner


@compile_inline
def _sample_bilinear(
    corners: tuple[Lanes, ...], u_fraction: Lanes, v_fraction: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """Returns the value at a point of a cell, and its derivatives in u and v."""
    upper_left, upper_right, lower_left, lower_right = corners
    upper_slope, lower_slope = upper_right - upper_left, lower_right - lower_left
    upper = upper_left + u_fraction * upper_slope
    v_slope = lower_left + u_fraction * lower_slope - upper
    return (
        upper + v_fraction * v_slope,
        upper_slope + v_fraction * (lower_slope - upper_slope),
        v_slope,
    )


@compile_inline
def sample_texture(
    workspace: Workspace,
    texture: np.ndarray,
    inverse_pose: np.ndarray,
    bounds: np.ndarray,
    cutoff: Real,
    with_value: bool,
    with_derivatives: bool,
) -> int:
    """Fills the table for the runs in which visibility exceeds `cutoff`, and returns their count."""
    side, lane = len(texture), arange_like(texture)
    u = _compute_texel_mapping(workspace, inverse_pose, 0, side)
    v = _compute_texel_mapping(workspace, inverse_pose, 1, side)
    candidate_count = _list_runs(workspace, u, v, bounds)
    for run in range(candidate_count):
        x, y = lane + workspace.columns[run], 0 * lane + workspace.rows[run]
        texel_u = _clamp_max(clamp_min(u[0] * x + (u[1] * y + u[2]), 0), side - 2)
        texel_v = _clamp_max(clamp_min(v[0] * x + (v[1] * y + v[2]), 0), side - 2)
        column, row = floor(texel_u), floor(texel_v)
        store_field(workspace, run, U_FRACTION, texel_u - column)
        store_field(workspace, run, V_FRACTION, texel_v - row)
        store(workspace.texels, run * LANES, row * side + column)

    visible_count = 0
    for run in range(candidate_count):
        u_fraction = load_field(workspace, run, U_FRACTION)
        v_fraction = load_field(workspace, run, V_FRACTION)
        upper = gather_four(texture, 0, 2, workspace.texels, run * LANES)
        lower = gather_four(texture, 2 * side, 2, workspace.texels, run * LANES)
        visibility, du, dv = _sample_bilinear(
            (upper[0], upper[2], lower[0], lower[2]), u_fraction, v_fraction
        )
        slot = np.uint64(visible_count)
        workspace.columns[slot], workspace.rows[slot] = workspace.columns[run], workspace.rows[run]
        store_field(workspace, visible_count, VISIBILITY, visibility)
        if with_derivatives:
            store(workspace.texels, visible_count * LANES, load(workspace.texels, run * LANES))
            store_field(workspace, visible_count, U_FRACTION, u_fraction)
            store_field(workspace, visible_count, V_FRACTION, v_fraction)
            store_field(workspace, visible_count, VISIBILITY_DU, du)
            store_field(workspace, visible_count, VISIBILITY_DV, dv)
        if with_value:
            value, du, dv = _sample_bilinear(
                (upper[1], upper[3], lower[1], lower[3]), u_fraction, v_fraction
            )
            store_field(workspace, visible_count, VALUE, value)
            if with_derivatives:
                store_field(workspace, visible_count, VALUE_DU, du)
                store_field(workspace, visible_count, VALUE_DV, dv)
        # No branch to mispredict: the next run overwrites an invisible one.
        visible_count += any_true(visibility > cutoff)
    return visible_count


@compile_inline
def allocate_cell_gradients(texture: np.ndarray) -> np.ndarray:
    """Returns [2, T + 3, T + 3, 4] zeros: a gradient for each corner of each cell, by layer.

    Accumulating in the texture's own layout would stall the CPU, since adjacent cells overlap there.
    """
    return np.zeros((2, len(texture), len(texture), 4), texture.dtype)


@compile_inline
def _scatter_bilinear(
    workspace: Workspace, run: int, gradient: Lanes, d_cells: np.ndarray, layer: int
) -> None:
    """Applies the transpose of `_sample_bilinear`."""
    u_fraction = load_field(workspace, run, U_FRACTION)
    lower = gradient * load_field(workspace, run, V_FRACTION)
    upper = gradient - lower
    corners = (
        upper - upper * u_fraction,
        upper * u_fraction,
        lower - lower * u_fraction,
        lower * u_fraction,
    )
    scatter_four(d_cells, layer * (d_cells.size // 2), 4, workspace.texels, run * LANES, corners)


@compile_inline
def backpropagate(
    workspace: Workspace,
    run_count: int,
    with_value: bool,
    d_cells: np.ndarray,
    d_inverse_pose: np.ndarray,
) -> None:
    """Propagates the gradients in the VISIBILITY and VALUE fields to the cells and the pose."""
    lane = arange_like(workspace.table)
    u_x = u_y = u_1 = v_x = v_y = v_1 = 0 * lane
    for run in range(run_count):
        d_visibility = load_field(workspace, run, VISIBILITY)
        _scatter_bilinear(workspace, run, d_visibility, d_cells, 0)
        du = d_visibility * load_field(workspace, run, VISIBILITY_DU)
        dv = d_visibility * load_field(workspace, run, VISIBILITY_DV)
        if with_value:
            d_value = load_field(workspace, run, VALUE)
            _scatter_bilinear(workspace, run, d_value, d_cells, 1)
            du += d_value * load_field(workspace, run, VALUE_DU)
            dv += d_value * load_field(workspace, run, VALUE_DV)
        x = (lane + workspace.columns[run]) * (2 / workspace.width) + (1 / workspace.width - 1)
        y = (0 * lane + workspace.rows[run]) * (2 / workspace.height) + (1 / workspace.height - 1)
        u_x, u_y, u_1 = u_x + du * x, u_y + du * y, u_1 + du
        v_x, v_y, v_1 = v_x + dv * x, v_y + dv * y, v_1 + dv
    half_side = (d_cells.shape[1] - 3) / 2
    for index, sums in enumerate((u_x, u_y, u_1, v_x, v_y, v_1)):
        d_inverse_pose[index // 3, index % 3] = half_side * reduce_sum(sums)


@compile_inline
def fold_cell_gradients(d_cells: np.ndarray, d_texture: np.ndarray) -> None:
    """Adds the gradients of each cell's corners to the four corresponding texels."""
    for layer in range(2):
        for row in range(len(d_texture) - 1):
            for column in range(len(d_texture) - 1):
                for corner in range(4):
                    gradient = d_cells[layer, row, column, corner]
                    d_texture[row + corner // 2, column + corner % 2, layer] += gradient
