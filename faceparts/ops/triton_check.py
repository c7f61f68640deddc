"""Checks the Triton kernels against the reference on a device, before `auto` selects them."""

import logging
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from faceparts.ops import reference_backend
from faceparts.ops.activation import Activation

_TOLERANCE = 0.01  # of a result's norm; samples on a texel's edge move the pose's gradient by 0.002
_SIZE = 40  # more than one tile, and no multiple of it

log = logging.getLogger(__name__)


@cache
def triton_agrees(device: torch.device) -> bool:
    """Returns whether both kernels' outputs and gradients match. Logs one warning if not."""
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
        ):
            actual = _compute_outputs_and_gradients(
                import_module("faceparts.ops.triton_backend"), device
            )
            expected = _compute_outputs_and_gradients(reference_backend, device)
        pairs = zip(actual, expected, strict=True)
        if all(
            (value - reference).norm() <= _TOLERANCE * reference.norm()
            for value, reference in pairs
        ):
            return True
        cause = "differ from the reference"
    except Exception as error:  # no Triton, no C compiler, too old a GPU: the types differ
        cause = f"cannot run ({type(error).__name__}: {str(error).strip()[:200]})"
    log.warning("On %s the Triton kernels %s. Using the slower reference backend.", device, cause)
    return False


def _compute_outputs_and_gradients(backend: ModuleType, device: torch.device) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)  # leaves the global random state unchanged

    def sample_uniform(*shape: int) -> Tensor:
        return torch.rand(*shape, generator=generator).to(device)

    inverse_pose = 2 * torch.eye(2, 3, device=device) + sample_uniform(2, 3, 2, 3) - 0.5
    differentiable = (
        inverse_pose,
        sample_uniform(2, 3),
        sample_uniform(2, 3, 3),
        sample_uniform(3, 8, 8),
        sample_uniform(3, 8, 8),
    )
    *_, mixing_weights, _, visibility = (tensor.requires_grad_() for tensor in differentiable)
    activation = Activation(0.3, 0.45)  # exercises both thresholds
    outputs = [
        *backend.mixture(sample_uniform(2, 3, _SIZE, _SIZE), *differentiable, 0.3, activation),
        backend.part_maps(inverse_pose, mixing_weights, visibility, (_SIZE, _SIZE), activation),
    ]
    weights = [sample_uniform(*output.shape) for output in outputs]
    return [*(x.detach() for x in outputs), *torch.autograd.grad(outputs, differentiable, weights)]
