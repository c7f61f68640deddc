"""Trains a `LandmarkLocator`: closed-form priors and descriptors, then fine-tuning."""

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.adaptation.augmentation import extract_crops, sample_landmark_batch
from faceparts.adaptation.examples import Examples
from faceparts.adaptation.fine_tuning import BATCH_SIZE, INFERENCE_BATCH_SIZE, fine_tune
from faceparts.methods.hpcapsule.extensions.adapted.heads import LandmarkLocator, sample_features
from faceparts.methods.hpcapsule.extensions.dense.network import DenseNetwork
from faceparts.nn import affine
from faceparts.nn.precision import autocast_if_supported

STEP_COUNT = 100
_LEARNING_RATE = 2e-3
# In the crop's frame, which is 2 wide.
_PRIOR_NOISE = 0.05  # the assumed error of a prior on another face
_KEYPOINT_NOISE = 0.02
_DEFORMATION = 0.3  # the assumed error of a keypoint as an anchor, per unit of its distance


def fit_anchor_weights(points: Tensor, landmarks: Tensor) -> Tensor:
    """Expresses each landmark as a complex combination of the keypoints, by ridge regression.

    Its weights sum to 1, so it follows any similarity transform of the face. The penalty grows with
    a keypoint's distance, so one face suffices, and a landmark follows the keypoints near it.

    Args:
        points: [N, P, 2].
        landmarks: [N, L, 2]; NaN if hidden.

    Returns:
        [2, L, P] real and imaginary parts; NaN for a landmark that no face shows.
    """
    offsets = (points[:, None] - landmarks[:, :, None]).double().nan_to_num()
    offsets = torch.complex(*offsets.unbind(3))  # [N, L, P]
    visible_counts = landmarks.isfinite().all(2).sum(0)[:, None]
    gram = torch.einsum("nlp,nlq->lpq", offsets.conj(), offsets)
    divisors = visible_counts.clamp(min=1)
    squared_distances = offsets.abs().square().sum(0) / divisors
    penalties = divisors * _KEYPOINT_NOISE**2 + _DEFORMATION**2 * squared_distances
    weights = torch.linalg.solve(gram + penalties.diag_embed(), torch.ones_like(offsets[0]))
    weights = torch.view_as_real(weights / weights.sum(1, keepdim=True)).movedim(2, 0)
    return weights.float().masked_fill(visible_counts == 0, torch.nan)


@torch.no_grad()
def fit_locator(
    locator: LandmarkLocator, base: DenseNetwork, examples: Examples, step_count: int
) -> None:
    """Fits `locator`, whose student is already initialized, to the examples' landmarks."""
    size, points, descriptors = base.settings.image_size, [], []
    for indices in torch.arange(len(examples.images)).split(INFERENCE_BATCH_SIZE):
        crops, positions = extract_crops(examples.images[indices], size), examples.labels[indices]
        points.append(base.segment(crops).points)
        samples = sample_features(locator.student(crops), positions.nan_to_num()[:, :, None])
        descriptors.append(samples[..., 0].mT * positions.isfinite().all(2, keepdim=True))
    anchors = affine.from_pixels(torch.cat(points), size)  # type: ignore[arg-type]
    locator.anchor_weights.copy_(fit_anchor_weights(anchors, examples.labels))
    locator.descriptors.copy_(functional.normalize(torch.cat(descriptors).sum(0), dim=1))

    def compute_loss() -> Tensor:
        images, landmarks = sample_landmark_batch(examples, BATCH_SIZE, size)
        is_visible, landmarks = landmarks.isfinite().all(2), landmarks.nan_to_num()
        with autocast_if_supported(images):
            features = locator.student(images)
        priors = landmarks + _PRIOR_NOISE * torch.randn_like(landmarks)
        errors = locator.refine_positions(features, priors) - landmarks
        return errors[is_visible].abs().mean()

    fine_tune(locator, compute_loss, step_count, _LEARNING_RATE, "Fitting landmarks")
