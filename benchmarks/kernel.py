"""Benchmarks the mixture's forward and backward passes on each backend."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.measure import get_peak_megabytes, measure_median_seconds, print_header, print_row
from faceparts import ops
from faceparts.inference.model import Model
from faceparts.ops import reference_backend as reference_backend

# Pixels, templates and batch. The first two are the recipes'; nothing was tuned to the others.
SIZES = [(64, 75, 64), (128, 75, 64), (256, 75, 8), (64, 75, 8), (64, 25, 1), (64, 300, 256)]
# The dense backend gets a smaller batch past this, to fit in memory.
_MAX_DENSE_ELEMENTS = 75 * 64 * 64 * 32


def build_decoder_step(
    size: int, templates: int, batch: int, backend: Any, device: str = "cpu", compiled: bool = False
) -> Callable[[], None]:
    """Returns a function that runs both passes, on the shipped templates and realistic poses."""
    network = Model().network.capsules
    subparts = network.encoder(
        torch.rand(batch, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    )
    template_indices = torch.arange(templates) % network.settings.subparts
    differentiable = [ops.invert_affine(subparts.pose), subparts.presence, subparts.colour]
    differentiable = [x[:, template_indices] for x in differentiable] + [
        network.bank.templates[template_indices],
        network.bank.visibility[template_indices],
    ]
    differentiable = [tensor.to(device).requires_grad_() for tensor in differentiable]
    image = torch.rand(batch, 3, size, size, device=device)
    mixture = torch.compile(backend.mixture, dynamic=False) if compiled else backend.mixture

    def run_forward_and_backward() -> None:
        likelihood, total_weight = mixture(image, *differentiable, 0.06, network.bank.activation)
        torch.autograd.grad((likelihood + total_weight).sum(), differentiable)

    return run_forward_and_backward


def benchmark_cpu() -> None:
    from faceparts.ops import numba_backend as numba_backend

    columns = "Pixels", "Templates", "Batch", "numba", "Dense", "Speed-up", "numba's peak MB"
    print_header("The kernel, forward and backward, ms for each image", *columns)
    numba_results = {}
    # In ascending size and before the dense backend, since peak memory never falls.
    for size in sorted(SIZES, key=lambda s: s[0] ** 2 * s[1] * s[2]):
        numba_results[size] = (
            1e3 * measure_median_seconds(build_decoder_step(*size, numba_backend), 0.5) / size[2],
            get_peak_megabytes(),
        )
    for pixels, templates, batch in SIZES:
        dense_batch_size = min(max(_MAX_DENSE_ELEMENTS // (pixels**2 * templates), 1), batch)
        numba_ms, peak_mb = numba_results[pixels, templates, batch]
        step = build_decoder_step(pixels, templates, dense_batch_size, reference_backend)
        dense_ms = 1e3 * measure_median_seconds(step, 0) / dense_batch_size
        print_row(pixels, templates, batch, numba_ms, dense_ms, dense_ms / numba_ms, peak_mb)
