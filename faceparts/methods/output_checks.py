"""Checks what a user's class returns, once, so that a wrong shape cannot broadcast into a wrong score."""

from torch import Tensor

from faceparts.errors import UserError
from faceparts.types import Parts


def require_shape(description: str, value: object, **sizes: int | None) -> None:
    """Raises UserError unless `value` is a tensor with these named dimensions. None is any size."""
    shape = list(value.shape) if isinstance(value, Tensor) else None
    if shape is not None and len(shape) == len(sizes):
        pairs = zip(shape, sizes.values(), strict=True)
        if all(expected in (None, actual) for actual, expected in pairs):
            return
    expected_shape = ", ".join(n if size is None else f"{n} = {size}" for n, size in sizes.items())
    raise UserError(
        f"{description} must be a tensor of shape [{expected_shape}], but is "
        f"{f'a {type(value).__name__}' if shape is None else shape}."
    )


def require_valid_parts(description: str, parts: object, images: Tensor) -> None:
    """Checks the result of a parts method for [B, 3, S, S] `images`."""
    if not isinstance(parts, Parts):
        raise UserError(
            f"{description} must return faceparts.Parts, as Parts.from_maps(maps) does, but "
            f"returned a {type(parts).__name__}."
        )
    count, size = len(images), images.shape[-1]
    require_shape(f"The maps from {description}", parts.maps, B=count, M=None, H=size, W=size)
    require_shape(f"The labels from {description}", parts.labels, B=count, H=size, W=size)
    if parts.points is not None:
        require_shape(f"The points from {description}", parts.points, B=count, N=None, xy=2)
    if parts.maps.min() < -0.01 or parts.maps.sum(1).max() > 1.01:
        raise UserError(
            f"The maps from {description} must be at least 0, and sum to at most 1 over the parts. "
            "Take a softmax over the background and the parts, and drop the background."
        )
