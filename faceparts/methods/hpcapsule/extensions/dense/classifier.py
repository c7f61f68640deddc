"""A per-pixel MLP on the ViT's features. All faces share it, so it averages out their targets' noise."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.dense.maps import (
    MAP_SIZE,
    dilate_masks,
    flatten_pixels,
    sample_indices,
)

EYES, NOSE, MOUTH, FACE = range(4)  # the outputs, which are independent sigmoids
_WIDTH, _BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY = 64, 1024, 0.02, 0.05
_FEATURE_RADIUS, _FEATURE_OVERSAMPLING = 4, 6


def compute_sampling_weights(targets: Tensor) -> Tensor:
    """Returns [N, H, W] weights that favour the pixels near a feature of [N, H, W, 4] `targets`."""
    is_near = dilate_masks(targets[..., :FACE].sum(-1) > 0.5, _FEATURE_RADIUS)
    return 1.0 + (_FEATURE_OVERSAMPLING - 1) * is_near


@torch.enable_grad()
def fit_classifier(
    features: Tensor,
    targets: Tensor,
    sampling_weights: Tensor,
    step_count: int,
    loss_weights: Tensor | None = None,
) -> nn.Module:
    """Fits a new classifier.

    Args:
        features: [N, D, h, h], which are interpolated at each sampled pixel.
        targets: [N, MAP_SIZE, MAP_SIZE, 4] probabilities.
        sampling_weights: [N, MAP_SIZE, MAP_SIZE].
        step_count: The number of optimizer steps.
        loss_weights: [N, 4] the weight of each face's targets. None weighs all alike.
    """
    side, tokens = features.shape[-1], flatten_pixels(features)
    classifier = nn.Sequential(
        nn.Linear(tokens.shape[1], _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, targets.shape[-1])
    )
    optimizer = torch.optim.AdamW(classifier.parameters(), weight_decay=_WEIGHT_DECAY)
    batches = sample_indices(sampling_weights, step_count * _BATCH_SIZE).view(step_count, -1)
    for step, pixels in enumerate(batches):
        face, row, column = pixels // MAP_SIZE**2, pixels // MAP_SIZE % MAP_SIZE, pixels % MAP_SIZE
        y, x = (((v + 0.5) * side / MAP_SIZE - 0.5).clamp(0, side - 1.001) for v in (row, column))
        corner = (face * side + y.long()) * side + x.long()
        upper, lower = (
            tokens.index_select(0, left).lerp(tokens.index_select(0, left + 1), x.frac()[:, None])
            for left in (corner, corner + side)
        )
        loss = functional.binary_cross_entropy_with_logits(
            classifier(upper.lerp(lower, y.frac()[:, None])),
            targets[face, row, column],
            None if loss_weights is None else loss_weights[face],
        )
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / step_count)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return classifier


@torch.no_grad()
def predict_logits(classifier: nn.Module, features: Tensor) -> Tensor:
    """Returns [N, MAP_SIZE, MAP_SIZE, 4] logits for [N, D, h, h] features."""
    batches = (functional.interpolate(b, MAP_SIZE, mode="bilinear") for b in features.split(8))
    return torch.cat([classifier(batch.permute(0, 2, 3, 1)) for batch in batches])
