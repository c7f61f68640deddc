"""The GPU backend: launches the Triton kernels. With TRITON_INTERPRET=1 they run on a CPU, slowly."""

import torch
import triton
from torch import Tensor

from faceparts.ops import triton_kernels
from faceparts.ops.fused import FusedBackend, Kernels, Operands


def _launch(operands: Operands, result: Tensor, *gradients: Tensor) -> None:
    is_mixture = bool(operands.images)
    differentiable, outputs = list(operands.differentiable), list(gradients)
    inverse_pose, weights, textures = differentiable[0], differentiable[1], differentiable[-1]
    if not is_mixture:  # the weights fill the unused image and colour arguments
        differentiable.insert(2, weights)
        if outputs:
            outputs.insert(2, weights)
    (batch_size, map_count, height, width), subpart_count = result.shape, inverse_pose.shape[1]
    tile, channels = triton_kernels.TILE.value, triton_kernels.CHANNELS.value
    if gradients:
        kernel = triton_kernels.backward[(batch_size * subpart_count,)]
    else:
        tile_count = triton.cdiv(height, tile) * triton.cdiv(width, tile)
        kernel = triton_kernels.forward[batch_size, tile_count, triton.cdiv(map_count, channels)]
    tensors = (
        *(operands.images or [weights]),
        *differentiable,
        operands.bounds,
        operands.constants,
        result,
        *outputs,
    )
    with torch.cuda.device_of(result):
        kernel(
            *tensors, subpart_count, map_count, height, width, textures.shape[1], MIXTURE=is_mixture
        )


_BACKEND = FusedBackend(Kernels(_launch, _launch), Kernels(_launch, _launch))
mixture, part_maps = _BACKEND.mixture, _BACKEND.part_maps
