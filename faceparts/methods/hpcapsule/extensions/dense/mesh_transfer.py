"""Carries labels from frontal rendered faces to those at every yaw, through the mesh that they share.

The renderer says which pixels show the same point of the head, and which show the face. It does not
say where a part or a keypoint is: that comes from the labels of the frontal faces.
"""

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.dense.classifier import FACE
from faceparts.methods.hpcapsule.extensions.dense.maps import MAP_SIZE
from faceparts.nn import affine
from faceparts.types import RenderedHeads

_MAX_FRONTAL_YAW = 15
_MIN_PIXEL_COUNT = 0.05  # per frontal face; a vertex with fewer takes the nearest vertex's labels
_SHARPNESS = 2.0  # restores the borders that the mean over faces has blurred


def transfer_masks(heads: RenderedHeads, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Replaces [N, MAP_SIZE, MAP_SIZE, 4] `masks` by their mean on the mesh of the frontal faces.

    Returns:
        The new masks, and [N, MAP_SIZE, MAP_SIZE] the probability of being on the right side.
    """
    is_frontal, size = heads.yaws.abs() <= _MAX_FRONTAL_YAW, heads.images.shape[-1]
    features = masks[is_frontal, :, :, :FACE].movedim(3, 1)
    features = functional.interpolate(features, size, mode="bilinear").movedim(1, 3)
    sums = torch.zeros(len(heads.reference_vertices), FACE + 1)
    for corners, weights, values in zip(
        heads.corners[is_frontal], heads.weights[is_frontal], features, strict=True
    ):
        weighted = weights[..., None] * functional.pad(values, (0, 1), value=1)[:, :, None]
        sums.index_add_(0, corners.flatten().long(), weighted.flatten(0, 2))
    is_seen = sums[:, -1] >= _MIN_PIXEL_COUNT * len(features)
    vertices = heads.reference_vertices
    nearest = torch.cdist(vertices, vertices[is_seen]).argmin(1)
    means = (sums[is_seen, :-1] / sums[is_seen, -1:])[nearest]

    maps = _render_vertex_values(heads, torch.cat([means, (vertices[:, :1] > 0).float()], 1))
    features = (0.5 + _SHARPNESS * (maps[..., :FACE] - 0.5)).clamp(0, 1)
    face = functional.adaptive_avg_pool2d(heads.face_masks / 255, MAP_SIZE)[..., None]
    return torch.cat([features * face, face], -1), maps[..., FACE]


def _render_vertex_values(heads: RenderedHeads, values: Tensor) -> Tensor:
    """Interpolates [V, C] `values` to [N, MAP_SIZE, MAP_SIZE, C] maps, less what is off the head."""
    maps = []
    for corners, weights in zip(heads.corners, heads.weights, strict=True):
        pixels = (weights[..., None] * functional.pad(values, (0, 1), value=1)[corners.long()]).sum(
            2
        )
        pooled = functional.adaptive_avg_pool2d(pixels.movedim(2, 0), MAP_SIZE).movedim(0, 2)
        maps.append(pooled[..., :-1] / pooled[..., -1:].clamp(min=1e-3))
    return torch.stack(maps)


def transfer_points(heads: RenderedHeads, points: Tensor) -> Tensor:
    """Replaces [N, P, 2] `points` by the mean of the mesh positions that they have on frontal faces."""
    rows, size = (heads.yaws.abs() <= _MAX_FRONTAL_YAW).nonzero(), heads.images.shape[-1]
    x, y = affine.to_pixels(points[rows[:, 0]], size).round().long().clamp(0, size - 1).unbind(-1)
    corners, weights = (
        maps[rows, y, x].transpose(0, 1).flatten(1) for maps in (heads.corners, heads.weights)
    )
    vertex_weights = torch.zeros(points.shape[1], heads.vertices.shape[1])
    vertex_weights.scatter_add_(1, corners.long(), weights.float())
    return functional.normalize(vertex_weights, p=1) @ heads.vertices
