"""Our target for Eq. 5: normalized for illumination, and weighted towards detail."""

from torch import Tensor

from faceparts.methods.hpcapsule.objective import Target
from faceparts.methods.illumination import compute_squared_detail, normalize_illumination
from faceparts.nn.filters import gaussian_blur

_DETAIL_BLUR = 0.024


def build_weighted_target(
    images: Tensor, foreground: Tensor, blur: float | None, emphasis: float
) -> Target:
    """Builds the target, whose weights sum to the foreground's area.

    Args:
        images: [B, 3, S, S].
        foreground: [B, S, S].
        blur: Of `normalize_illumination`, or None to leave the images as they are.
        emphasis: How much more than plain skin a pixel of average detail counts.
    """
    pixels = images if blur is None else normalize_illumination(images, foreground, blur)
    if not emphasis:
        return Target(pixels, foreground)
    detail = gaussian_blur(compute_squared_detail(pixels, foreground), _DETAIL_BLUR)
    weights = foreground * (1 + detail * (emphasis / (detail.mean((1, 2), keepdim=True) + 1e-6)))
    return Target(pixels, weights * (foreground.sum() / (weights.sum() + 1e-6)))
