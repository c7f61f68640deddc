"""Finds the mask of each facial feature on the mean aligned face, with no labels."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from faceparts import ops
from faceparts.methods.hpcapsule.decoder import TemplateBank
from faceparts.methods.hpcapsule.encoder import Subparts
from faceparts.methods.hpcapsule.grouping import EncodedSample
from faceparts.methods.illumination import AXIS_WEIGHTS, compute_detail, select_most_detailed
from faceparts.nn import affine, augment, kmeans
from faceparts.nn.filters import compute_pixel_centres, gaussian_blur
from faceparts.ops.sampling import grid_sample

MASK_SIZE = 64  # the side of the mean face, in pixels
_FRAME_SCALE = 0.66  # the side of a subpart's frame, as a fraction of the image's
_DETAILED_FRACTION = 0.5  # of the face's pixels, which are clustered
_MIN_OVERLAP = 0.15  # for a subpart to belong to a feature


class MeanFace(NamedTuple):
    """The F features and K subparts of the mean aligned face.

    Attributes:
        masks: [F, MASK_SIZE, MASK_SIZE], 1 inside each feature.
        frames: [K, 2, 3] the subparts' mean frames.
        overlap: [K, F] how much of each subpart lies in each feature; 0 if very little.
        assignment: [K, F] each subpart's nearest feature, one-hot.
    """

    masks: Tensor
    frames: Tensor
    overlap: Tensor
    assignment: Tensor


def compute_frames(subparts: Subparts, bank: TemplateBank, template_scale: float) -> Tensor:
    """Returns [B, K, 2, 3] poses that are centred on the subparts, and wider than their templates."""
    linear = subparts.pose[..., :2] * (_FRAME_SCALE / template_scale)
    return torch.cat([linear, bank.compute_positions(subparts.pose)[..., None]], -1)


def fit_mean_face(
    sample: EncodedSample,
    bank: TemplateBank,
    template_scale: float,
    feature_count: int,
    enclosed_fraction: float,
    previous: tuple[Tensor, Tensor] | None,
) -> MeanFace:
    """Aligns the sample's faces, and splits their mean detail into convex features by K-means.

    Args:
        sample: Training faces.
        bank: The templates.
        template_scale: A template's side, as a fraction of the image's.
        feature_count: F.
        enclosed_fraction: Of a cluster's pixels, which its mask encloses.
        previous: The last fit's [K] subpart weights and [K, F] assignment, so that the features
            keep their indices. None starts from scratch.
    """
    positions = bank.compute_positions(sample.subparts.pose)
    frames = compute_frames(sample.subparts, bank, template_scale)
    to_crop = affine.fit_similarity(positions.mean(0), positions)
    frames = affine.compose(ops.invert_affine(to_crop)[:, None], frames)
    # Turned faces would blur the mean, so only the most typical half count.
    deviation = (frames[..., 2] - frames[..., 2].mean(0)).norm(dim=-1).mean(1)
    typical = deviation.argsort(stable=True)[: max(len(frames) // 2, 1)]
    foreground = sample.foreground[typical]
    planes = torch.stack([compute_detail(sample.images[typical], foreground), foreground], 1)
    mean = augment.warp(planes, to_crop[typical]).mean(0)
    mean = functional.interpolate(mean[None], MASK_SIZE, mode="bilinear", antialias=True)[0]
    frames = frames[typical].mean(0).nan_to_num()

    centres = None if previous is None else kmeans.compute_centres(frames[..., 2], *previous).cpu()
    detail, foreground = mean.nan_to_num().cpu()
    masks = _segment_features(detail, foreground, feature_count, enclosed_fraction, centres)
    masks = masks.to(frames)
    overlap = grid_sample(gaussian_blur(masks, 0.04)[None], frames[None, None, :, :, 2])[0, :, 0].T
    assignment = functional.one_hot(overlap.max(1).indices, feature_count)
    return MeanFace(
        gaussian_blur(masks, 0.008), frames, overlap * (overlap > _MIN_OVERLAP), assignment
    )


def _segment_features(
    detail: Tensor, foreground: Tensor, count: int, enclosed_fraction: float, centres: Tensor | None
) -> Tensor:
    """Returns [count, H, W] masks. K-means starts from the [count, 2] `centres`, if there are any."""
    detail = gaussian_blur(detail, 0.012)
    is_face = foreground >= 0.5 * foreground.max()
    is_detailed = select_most_detailed(detail, is_face, _DETAILED_FRACTION)
    pixels, weights = compute_pixel_centres(MASK_SIZE), is_detailed.flatten().float()
    scale = torch.tensor(AXIS_WEIGHTS)
    if centres is None:
        assignment = kmeans.cluster_points(pixels * scale, weights, count, restart_count=16)
        assignment = kmeans.sort_clusters(pixels, weights, assignment)
    else:
        nearest = kmeans.compute_squared_distances(pixels * scale, centres * scale).argmin(1)
        assignment = kmeans.refine_assignment(pixels * scale, weights, torch.eye(count)[nearest], 6)
    clusters = assignment.T.view(count, MASK_SIZE, MASK_SIZE).bool() & is_detailed
    return torch.stack([_compute_hull(c, detail, enclosed_fraction) for c in clusters]).float()


def _compute_hull(cluster: Tensor, detail: Tensor, enclosed_fraction: float) -> Tensor:
    """Returns the convex hull of a cluster's most detailed pixels, without small components."""
    # Imported here, since they are slow to import and prediction does not need them.
    from scipy import ndimage
    from skimage.morphology import convex_hull_image

    if not cluster.any():
        return cluster
    strongest = cluster & (detail >= detail[cluster].quantile(1 - enclosed_fraction))
    components = ndimage.label(strongest.numpy(), np.ones((3, 3)))[0]
    sizes = np.bincount(components.ravel())
    sizes[0] = 0
    is_large = sizes[components] > 0.2 * sizes.max()
    return torch.from_numpy(convex_hull_image(is_large, offset_coordinates=False))
