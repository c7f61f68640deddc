"""Selects the faces that the teacher labels, and runs the capsules on them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from faceparts import ops
from faceparts.errors import UserError
from faceparts.methods.hpcapsule.extensions.dense.maps import MAP_SIZE
from faceparts.methods.hpcapsule.extensions.dense.network import DenseNetwork
from faceparts.nn import affine, augment
from faceparts.types import compute_centroids

CANDIDATES_PER_PHOTO = 8
_SHARP_CANDIDATES_PER_PHOTO = 4
_TURNED_FRACTION = 0.25  # of the candidates, and the fraction of the photos chosen for their turn
_WARPED_FRACTION = 1 / 3  # of the reliable faces
_BATCH_SIZE = 32


@dataclass
class TeacherFaces:
    """N faces on the CPU, with the outputs of the capsules.

    Attributes:
        images: [N, 3, S, S] uint8.
        positions: [N, K, 2] of the subparts, from -1 to 1.
        points: [N, 2P, 2] the keypoints, and then those of the mirror image, mirrored back.
        maps: [N, 5, MAP_SIZE, MAP_SIZE] the capsules' part maps.
        is_valid: [N, MAP_SIZE, MAP_SIZE] false where a warp has sampled outside the image.
        is_reliable: [N] false for a turned face, on which the capsules are wrong.
        is_training: [N] false for a validation face, to which nothing is fitted.
        is_rendered: [N] true for the rendered heads.
        mean_positions: [K, 2] of the subparts on the mean face.
    """

    images: Tensor
    positions: Tensor
    points: Tensor
    maps: Tensor
    is_valid: Tensor
    is_reliable: Tensor
    is_training: Tensor
    is_rendered: Tensor
    mean_positions: Tensor


@torch.no_grad()
def select_faces(
    network: DenseNetwork, candidates: Tensor, rendered: Tensor, validation: Tensor
) -> TeacherFaces:
    """Selects `settings.photos` of the `candidates`, and appends the other two sets whole.

    Of the sharpest candidates it takes the first, and then the most turned. Each argument holds
    [n, 3, S, S] uint8 images, and `candidates` are in random order.
    """
    photo_count = min(network.settings.photos, len(candidates))
    sharpness = torch.cat([compute_sharpness(batch) for batch in candidates.split(_BATCH_SIZE)])
    sharpest = sharpness.argsort(descending=True, stable=True)
    candidates = candidates[sharpest[: _SHARP_CANDIDATES_PER_PHOTO * photo_count].sort().values]
    mean_positions = network.capsules.grouping.get_buffer("mean_frames")[..., 2].cpu()
    residuals = compute_residuals(_locate_subparts(network, candidates), mean_positions)
    random_count = photo_count - int(_TURNED_FRACTION * photo_count)
    turned = random_count + residuals[random_count:].topk(photo_count - random_count).indices
    images = torch.cat([candidates[:random_count], candidates[turned], rendered, validation])

    positions, maps = _run_capsules(network, images)
    mirrored_positions = _locate_subparts(network, images.flip(3)) * torch.tensor([-1, 1])
    point_weights = network.capsules.keypoints.weights.cpu()
    is_training = torch.arange(len(images)) < photo_count + len(rendered)
    is_rendered = is_training & (torch.arange(len(images)) >= photo_count)
    max_residual = residuals.quantile(1 - _TURNED_FRACTION)
    is_reliable = (compute_residuals(positions, mean_positions) <= max_residual) & ~is_rendered
    require_standard_layout(maps[is_reliable & is_training])
    faces = TeacherFaces(
        images=images,
        positions=positions,
        points=torch.cat([point_weights @ positions, point_weights @ mirrored_positions], 1),
        maps=maps,
        is_valid=torch.ones(len(images), MAP_SIZE, MAP_SIZE, dtype=torch.bool),
        is_reliable=is_reliable,
        is_training=is_training,
        is_rendered=is_rendered,
        mean_positions=mean_positions,
    )
    rows = (is_reliable & is_training).nonzero()[:, 0]
    _warp_faces(faces, rows[: int(_WARPED_FRACTION * len(rows))])
    return faces


def compute_sharpness(images: Tensor) -> Tensor:
    """Returns [B] ratios of fine to coarse gradients in the crop's centre, whatever its contrast."""
    margin = images.shape[-1] // 4
    grey = images[..., margin:-margin, margin:-margin].float().mean(1, keepdim=True)
    fine, coarse = (
        x.diff(dim=2).square().mean((1, 2, 3)) for x in (grey, functional.avg_pool2d(grey, 4))
    )
    return fine / (coarse + 1)


def compute_residuals(positions: Tensor, mean_positions: Tensor) -> Tensor:
    """Returns each face's mean distance from the best similarity transform of the mean face."""
    similarities = affine.fit_similarity(mean_positions, positions)
    fitted = affine.transform_points(similarities, mean_positions.expand_as(positions))
    distances: Tensor = (positions - fitted).norm(dim=-1)
    return distances.mean(1)


def require_standard_layout(maps: Tensor) -> None:
    """Raises UserError unless [N, 5, H, W] maps show two eyes above a nose above a mouth."""
    x, y = compute_centroids(maps.mean(0, keepdim=True))[0].T
    if not (x[0] < x[2] < x[1] and x[0] < x[3] < x[1] and y[:2].max() < y[2] < y[3]):
        raise UserError(
            "Dense subparts need capsules whose parts are the eye on the image's left, the other "
            "eye, the nose, the mouth and the rest, in that order. On these faces they are not. Use upright "
            "faces, and --init_ckpt shipped or a finished run of hpcapsule-photos."
        )


def _locate_subparts(network: DenseNetwork, images: Tensor) -> Tensor:
    """Returns the subparts' [N, K, 2] positions, on the CPU."""
    capsules, positions = network.capsules, []
    for batch in images.split(_BATCH_SIZE):
        batch = network.downsample_images(batch.to(capsules.parser_trained.device) / 255)
        positions.append(capsules.bank.compute_positions(capsules.encode(batch).pose).float().cpu())
    return torch.cat(positions)


def _run_capsules(network: DenseNetwork, images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the subparts' positions and the part maps, on the CPU."""
    capsules, positions, maps = network.capsules, [], []
    for batch in images.split(_BATCH_SIZE):
        batch = network.downsample_images(batch.to(capsules.parser_trained.device) / 255)
        subparts = capsules.encode(batch)
        parts = capsules.decode_parts(subparts, capsules.compute_relations(subparts), batch)
        positions.append(capsules.bank.compute_positions(subparts.pose).float().cpu())
        maps.append(functional.interpolate(parts.maps.float(), MAP_SIZE, mode="bilinear").cpu())
    return torch.cat(positions), torch.cat(maps)


def _warp_faces(faces: TeacherFaces, rows: Tensor) -> None:
    """Warps `rows` in place. On aligned faces alone, the LDA would read the position embedding."""
    warps = augment.sample_warps(rows, rotation=20, zoom=0.25, shift=0.2, mirror=False)
    warps[:, :, :2] *= 1.1
    grid = affine.build_sampling_grid(warps, MAP_SIZE)
    faces.images[rows] = augment.warp(faces.images[rows].float(), warps).round().byte()
    faces.maps[rows] = functional.grid_sample(faces.maps[rows], grid, align_corners=False)
    for points in (faces.positions, faces.points):
        points[rows] = affine.transform_points(ops.invert_affine(warps), points[rows])
    faces.is_valid[rows] = grid.abs().amax(-1) < 1
