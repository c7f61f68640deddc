"""The paper's losses, Eq. 5 to 7 and 10 to 12. Each is an unweighted scalar."""

import math

from torch import Tensor

from faceparts.methods.hpcapsule.decoder import BACKGROUND_WEIGHT
from faceparts.types import Number

BACKGROUND_DENSITY = 0.3  # on the face, so that no pixel is impossible
OUTLIER_DENSITY = 1e-3  # each subpart's uniform component, which bounds an outlier's gradient


def compute_reconstruction_loss(
    likelihood: Tensor, coverage: Tensor, foreground: Tensor, pixel_weights: Tensor, sigma: Number
) -> Tensor:
    """L_rec (Eq. 5): the mixture's negative log-likelihood, averaged over the pixels.

    Eq. 5 as printed has no logarithm, normalization or background, so this takes SCAE's form. With
    w_k = p_k V_k and b = BACKGROUND_WEIGHT, a pixel's probability is

        on the face:   (sum_k w_k (N(I | C_k T_k, sigma^2) + OUTLIER_DENSITY) + b BACKGROUND_DENSITY)
                       / (sum_k w_k + b)
        off the face:  b / (sum_k w_k + b)

    All subparts share one sigma, and each has one colour C_k.

    Args:
        likelihood: [B, S, S] sum_k w_k N, without N's constant factor, from `TemplateDecoder`.
        coverage: [B, S, S] sum_k w_k.
        foreground: [B, S, S], from 0 to 1.
        pixel_weights: [B, S, S] how much each pixel on the face counts; in the paper, `foreground`.
        sigma: The Gaussians' standard deviation.
    """
    # The numerator and the denominator are both divided by b.
    peak, odds = compute_peak_density(sigma), coverage * (1 / BACKGROUND_WEIGHT)
    numerator = BACKGROUND_DENSITY + OUTLIER_DENSITY * odds + peak / BACKGROUND_WEIGHT * likelihood
    log_denominator = ((pixel_weights + 1 - foreground) * (odds + 1).log()).sum()
    return (log_denominator - (pixel_weights * numerator.log()).sum()) / foreground.numel()


def compute_peak_density(sigma: Number) -> Number:
    """Returns the constant factor of a Gaussian over three colour channels."""
    density: Number = (2 * math.pi * sigma**2) ** -1.5
    return density


def compute_presence_loss(presence: Tensor, active_count: float) -> Tensor:
    """L_pres (Eq. 6): each image uses `active_count` (tau) of [B, K] subparts, and all equally often."""
    batch_size, subpart_count = presence.shape
    per_image = presence.sum(1) - active_count
    per_subpart = presence.sum(0) - active_count * batch_size / subpart_count
    return per_image.square().mean() + per_subpart.square().mean()


def compute_concentration_loss(visibility: Tensor, texels: Tensor) -> Tensor:
    """L_cen (Eq. 7) as a mean: [K, T, T] visibility times its distance from the template's centre."""
    return (visibility.flatten(1) * texels.norm(dim=1)).mean()


def compute_balance_loss(visibility: Tensor) -> Tensor:
    """L_std (Eq. 7): the standard deviation of the K templates' mean visibility."""
    # All templates start equal, where the gradient of `std` is undefined.
    return (visibility.mean((1, 2)).var() + 1e-12).sqrt()


def compute_classification_loss(log_relations: Tensor, pseudo_labels: Tensor) -> Tensor:
    """L_cls (Eq. 10): the cross-entropy of [B, K, M] relations against the pseudo-labels."""
    return -(pseudo_labels * log_relations).sum(-1).mean()


def compute_silhouette_loss(part_maps: Tensor) -> Tensor:
    """L_silh (Eq. 11): each [B, M, H, W] map's root-mean-square distance from its batch mean."""
    return ((part_maps - part_maps.mean(0)).square().mean((2, 3)) + 1e-12).sqrt().mean()


def compute_relation_loss(log_relations: Tensor) -> Tensor:
    """L_rela (Eq. 12): the entropy of [B, K, M] relations, so that a subpart joins one part."""
    return -(log_relations.exp() * log_relations).sum(-1).mean()
