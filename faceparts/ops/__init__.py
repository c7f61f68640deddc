"""HP-Capsule's decoder operations (Eq. 3 to 5 and Eq. 9), on a torch, numba or Triton backend.

`reference_backend.py` states the equations in plain torch; the other two compute the same faster.
Shapes use B images, K subparts, M parts and T x T templates. Coordinates run from -1 to 1 across the
image and across a template. A pose maps its template into the image, so sampling uses its inverse.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Literal

import torch
from torch import Tensor

from faceparts.errors import UserError
from faceparts.ops import parallel  # noqa: F401  (registers the fork handler)
from faceparts.ops.activation import Activation
from faceparts.ops.triton_check import triton_agrees
from faceparts.types import Number

Backend = Literal["auto", "reference", "numba", "triton"]

__all__ = ["Activation", "Backend", "invert_affine", "mixture", "part_maps", "select_backend"]

_MIN_DETERMINANT = 1e-6  # keeps the inverse of a singular pose finite


def invert_affine(pose: Tensor) -> Tensor:
    """Inverts [..., 2, 3] affine maps."""
    a, b, x, c, d, y = pose.flatten(-2).unbind(-1)
    determinant = a * d - b * c
    determinant = torch.where(determinant.abs() < _MIN_DETERMINANT, _MIN_DETERMINANT, determinant)
    inverse = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], -1) / determinant[..., None]
    return inverse.unflatten(-1, (2, 3))


def mixture(
    image: Tensor,
    pose: Tensor,
    presence: Tensor,
    colour: Tensor,
    templates: Tensor,
    visibility: Tensor,
    sigma: Number,
    activation: Activation,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """Evaluates the Gaussian mixture of subparts at every pixel (Eq. 3 to 5).

        V_k, T_k     = warp(visibility_k, pose_k), warp(template_k, pose_k)          (Eq. 3)
        T_k          = -1 where V_k < activation.gate                                (Eq. 4)
        w_k          = presence_k * max(V_k - activation.cut, 0)
        likelihood   = sum_k w_k * exp(-|image - colour_k * T_k|^2 / (2 sigma^2))    (Eq. 5)
        total_weight = sum_k w_k

    The reconstruction loss supplies the Gaussian's constant factor, and normalizes the weights.

    Args:
        image: [B, C, H, W], with 1 or 3 channels: the paper's I. It gets no gradient.
        pose: [B, K, 2, 3] affine maps, theta.
        presence: [B, K] probabilities, p.
        colour: [B, K, C], the paper's C.
        templates: [K, T, T] grey values, the paper's T.
        visibility: [K, T, T], from 0 to 1: the paper's V.
        sigma: The Gaussian's standard deviation, in the units of `image`.
        activation: The VAF's thresholds.
        backend: The implementation. "auto" selects one for the device.

    Returns:
        `likelihood` and `total_weight`, each [B, H, W].
    """
    pose, presence, colour = (tensor.to(templates.dtype) for tensor in (pose, presence, colour))
    tensors = (
        image.detach().to(templates.dtype),
        invert_affine(pose),
        presence,
        colour,
        templates,
        visibility,
    )
    module, device = select_backend(backend, pose.device)
    likelihood, total_weight = module.mixture(*(x.to(device) for x in tensors), sigma, activation)
    return likelihood.to(pose.device), total_weight.to(pose.device)


def part_maps(
    pose: Tensor,
    mixing_weights: Tensor,
    visibility: Tensor,
    size: tuple[int, int],
    activation: Activation,
    backend: Backend = "auto",
) -> Tensor:
    """Sums the subparts' warped visibility maps into one map for each part (Eq. 9).

        V_k   = warp(visibility_k, pose_k)                                  (Eq. 3)
        map_m = sum_k mixing_weights_km * max(V_k - activation.cut, 0)      (Eq. 9)

    Args:
        pose: [B, K, 2, 3] affine maps, theta.
        mixing_weights: [B, K, M]. In Eq. 9, the relation r_mk times the presence p_k.
        visibility: [K, T, T], the paper's V.
        size: The height and width of the maps.
        activation: The VAF's thresholds. Its `gate` has no effect on visibility.
        backend: The implementation. "auto" selects one for the device.

    Returns:
        [B, M, H, W].
    """
    module, device = select_backend(backend, pose.device)
    # Under mixed precision these arrive in a narrower dtype than the templates.
    pose, mixing_weights = pose.to(visibility.dtype), mixing_weights.to(visibility.dtype)
    tensors = (x.to(device) for x in (invert_affine(pose), mixing_weights, visibility))
    maps: Tensor = module.part_maps(*tensors, size, activation)
    return maps.to(pose.device)


def select_backend(backend: Backend, device: torch.device) -> tuple[ModuleType, torch.device]:
    """Returns the backend's module for tensors on `device`, and the device that it computes on.

    Raises:
        UserError: `backend` cannot run on `device`.
    """
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        backend = "reference"  # an exported graph can hold only torch's operators
    if device.type == "mps" and backend in ("auto", "numba"):
        device = torch.device("cpu")  # memory is shared, and the dense backend is slower
    if backend == "auto" and device.type == "cuda":
        # Triton's atomic sums are nondeterministic.
        allows_nondeterminism = not torch.are_deterministic_algorithms_enabled()
        backend = "triton" if allows_nondeterminism and triton_agrees(device) else "reference"
    if backend == "auto":
        backend = "numba" if device.type == "cpu" else "reference"
    if backend == "numba" and device.type != "cpu":
        raise UserError("The numba backend runs on a CPU only. Use --model.backend auto.")
    if backend == "triton":
        if find_spec("triton") is None:
            raise UserError(
                "The triton backend needs the triton package. Use --model.backend auto."
            )
        if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
            raise UserError("The triton backend runs on a CUDA GPU only. Use --model.backend auto.")
        if device.type == "cuda" and torch.are_deterministic_algorithms_enabled():
            raise UserError("The triton backend is not deterministic. Use --model.backend auto.")
    return import_module(f"faceparts.ops.{backend}_backend"), device
