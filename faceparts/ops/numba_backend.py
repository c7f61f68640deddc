"""The CPU backend: passes tensors to the numba kernels."""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor
from torch.nn import functional

from faceparts.ops import numba_mixture, numba_part_maps
from faceparts.ops.fused import FusedBackend, Kernels, Operands
from faceparts.ops.parallel import launch_kernel
from faceparts.ops.simd import LANES


def _to_arrays(tensors: list[Tensor]) -> tuple[np.ndarray, ...]:
    return tuple(tensor.detach().numpy() for tensor in tensors)


def _pad_rows(planes: Tensor) -> Tensor:
    """Pads the width to a multiple of eight, since the kernels access eight pixels at a time."""
    padding = -planes.shape[-1] % LANES
    return functional.pad(planes, (0, padding)) if padding else planes


def _run_kernel(
    kernel: Callable[..., None], operands: Operands, result: Tensor, *gradients: Tensor
) -> None:
    images = map(_pad_rows, operands.images)
    inputs = [*images, *operands.differentiable, operands.bounds, operands.constants]
    padded, width = _pad_rows(result), result.shape[-1]
    outputs = [_to_arrays(list(gradients))] if gradients else []
    launch_kernel(kernel, _to_arrays(inputs), padded.numpy(), width, *outputs)
    if padded is not result and not gradients:
        result.copy_(padded[..., :width])


_BACKEND = FusedBackend(
    Kernels(
        partial(_run_kernel, numba_mixture.forward), partial(_run_kernel, numba_mixture.backward)
    ),
    Kernels(
        partial(_run_kernel, numba_part_maps.forward),
        partial(_run_kernel, numba_part_maps.backward),
    ),
)
mixture, part_maps = _BACKEND.mixture, _BACKEND.part_maps
