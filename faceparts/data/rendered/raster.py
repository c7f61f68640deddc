"""A z-buffer rasterizer. Points are [V, 3]: column, row, and depth increasing toward the camera."""

import numpy as np

from faceparts.ops.jit import compile_serial


@compile_serial
def rasterize_mesh(
    points: np.ndarray, triangles: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rasterizes the front-facing triangles into a square image of `size` pixels.

    Returns:
        Each pixel's [S, S] nearest triangle (-1 for none), [S, S, 3] barycentric weights and [S, S]
        depth.
    """
    nearest = np.full((size, size), -1, np.int32)
    weights = np.zeros((size, size, 3), np.float32)
    depth = np.full((size, size), -1e9, np.float32)
    for index in range(len(triangles)):
        a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        ax, bx, cx = points[a, 0], points[b, 0], points[c, 0]
        ay, by, cy = points[a, 1], points[b, 1], points[c, 1]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if area >= 0:
            continue
        top, bottom = int(np.ceil(min(ay, by, cy))), int(np.floor(max(ay, by, cy)))
        left, right = int(np.ceil(min(ax, bx, cx))), int(np.floor(max(ax, bx, cx)))
        for y in range(max(top, 0), min(bottom + 1, size)):
            for x in range(max(left, 0), min(right + 1, size)):
                weight_b = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area
                weight_c = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area
                weight_a = 1 - weight_b - weight_c
                z = weight_a * points[a, 2] + weight_b * points[b, 2] + weight_c * points[c, 2]
                if min(weight_a, weight_b, weight_c) >= -1e-6 and z > depth[y, x]:
                    nearest[y, x], depth[y, x] = index, z
                    weights[y, x, 0], weights[y, x, 1], weights[y, x, 2] = (
                        weight_a,
                        weight_b,
                        weight_c,
                    )
    return nearest, weights, depth


@compile_serial
def interpolate_attributes(
    values: np.ndarray, corners: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Interpolates [V, C] vertex values to [C, N], from [N, 3] vertex indices and their weights."""
    interpolated = np.zeros((values.shape[1], len(corners)), np.float32)
    for pixel in range(len(corners)):
        for corner in range(3):
            vertex, weight = corners[pixel, corner], weights[pixel, corner]
            for channel in range(values.shape[1]):
                interpolated[channel, pixel] += weight * values[vertex, channel]
    return interpolated


@compile_serial
def compute_vertex_normals(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Returns [V, 3] unit normals, weighted by the areas of the adjacent triangles."""
    normals = np.zeros_like(vertices)
    for index in range(len(triangles)):
        a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            cross = (vertices[b, i] - vertices[a, i]) * (vertices[c, j] - vertices[a, j])
            cross -= (vertices[b, j] - vertices[a, j]) * (vertices[c, i] - vertices[a, i])
            normals[a, axis] += cross
            normals[b, axis] += cross
            normals[c, axis] += cross
    return normals / (np.sqrt((normals**2).sum(1)).reshape(-1, 1) + np.float32(1e-9))


@compile_serial
def compute_light_visibility(
    points: np.ndarray, triangles: np.ndarray, size: int, bias: float
) -> np.ndarray:
    """Returns the [V] unshadowed fraction of each point, lit along the depth axis.

    It applies 3 x 3 percentage-closer filtering to a shadow map of `size` pixels, with a depth bias
    of `bias` centimetres.
    """
    depth = rasterize_mesh(points, triangles, size)[2]
    visibility = np.zeros(len(points), np.float32)
    for index in range(len(points)):
        column, row = int(points[index, 0] + 0.5), int(points[index, 1] + 0.5)
        for y in range(row - 1, row + 2):
            for x in range(column - 1, column + 2):
                outside = min(x, y) < 0 or max(x, y) >= size
                if outside or points[index, 2] + bias >= depth[y, x]:
                    visibility[index] += 1 / 9
    return visibility
