"""Benchmarks the kernel and the training step on a CUDA GPU.

All timing precedes all profiling, since the profiler slows every launch after it.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from lightning import Callback
from torch.profiler import ProfilerActivity, profile

from benchmarks.files import write_noise_dataset
from benchmarks.kernel import SIZES, build_decoder_step
from benchmarks.measure import print_header, print_row
from faceparts.io.configs import read_recipe
from faceparts.nn import replay
from faceparts.ops import reference_backend, triton_backend
from faceparts.training.experiment import Experiment

Meter = Callable[[list[float]], AbstractContextManager[None]]  # appends its block's milliseconds
_WARM_UP_STEPS = 10
_FIT_CASES = [  # the recipe, its backend, and whether graphs replay
    ("hpcapsule-gpu", "triton", True),
    ("hpcapsule-gpu", "triton", False),
    ("hpcapsule-gpu", "reference", False),
    ("hpcapsule", "triton", True),
    ("hpcapsule", "triton", False),
    ("mvp", "", False),
]


@contextmanager
def _measure_wall_time(durations_ms: list[float]) -> Iterator[None]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    yield
    torch.cuda.synchronize()
    durations_ms.append(1e3 * (time.perf_counter() - start))


@contextmanager
def _measure_device_time(durations_ms: list[float]) -> Iterator[None]:
    """Measures the time inside kernels and copies. The gaps between them count as idle."""
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        yield
        torch.cuda.synchronize()
    events = (e for e in profiler.events() if e.device_type == torch.autograd.DeviceType.CUDA)
    durations_ms.append(sum(event.device_time for event in events) / 1e3)


def _measure_call(function: Callable[[], None], meter: Meter, call_count: int = 30) -> float:
    function()
    with meter(durations_ms := []):
        for _ in range(call_count):
            function()
    return durations_ms[0] / call_count


def benchmark_kernel() -> None:
    print(f"Measured on an {torch.cuda.get_device_name()}.")
    print_header(
        "The kernel, forward and backward, ms for each batch",
        *("Pixels", "Templates", "Batch", "Triton", "Dense, compiled", "Ratio"),
        *("The GPU's work alone: Triton", "Dense, compiled", "Ratio"),
    )
    pairs = [
        (
            build_decoder_step(*size, triton_backend, "cuda"),
            build_decoder_step(*size, reference_backend, "cuda", True),
        )
        for size in SIZES[:3]
    ]
    measured = [
        [[_measure_call(f, meter) for f in pair] for pair in pairs]
        for meter in (_measure_wall_time, _measure_device_time)
    ]
    for size, wall_ms, busy_ms in zip(SIZES, *measured, strict=False):
        print_row(*size, *wall_ms, wall_ms[1] / wall_ms[0], *busy_ms, busy_ms[1] / busy_ms[0])


class _StepTimer(Callback):
    """Measures `step_count` consecutive steps in each stage, after the warm-up steps."""

    def __init__(self, meter: Meter, step_count: int) -> None:
        self.meter, self.period, self._exit_stack = meter, _WARM_UP_STEPS + step_count, ExitStack()
        self.durations_ms: list[float] = []

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        if (step := trainer.global_step % self.period) == _WARM_UP_STEPS:
            self._exit_stack.enter_context(self.meter(self.durations_ms))
        elif step == 0:
            self._exit_stack.close()


def _measure_steps(
    config: str, backend: str, use_graphs: bool, meter: Meter, step_count: int
) -> list[float]:
    """Returns the mean milliseconds per step, for each stage."""
    timer = _StepTimer(meter, step_count)
    argv = [
        f"--config={config}",
        "--data.dataset=folder",
        f"--data.root={write_noise_dataset(read_recipe(config)['data']['image_size'])}",
        f"--data.steps_per_epoch={timer.period * (2 if backend else 1)}",
        "--trainer.max_epochs=1",
        "--trainer.limit_val_batches=0",
        *([f"--model.backend={backend}", "--model.stage_two_share=0.5"] if backend else []),
    ]
    experiment = Experiment("fit", argv)
    experiment.model.replayable = use_graphs
    trainer = experiment.build_trainer([timer], logger=False, accelerator="gpu", devices=1)
    with mock.patch.object(
        replay, "WARM_UP_CALLS", replay.WARM_UP_CALLS if use_graphs else math.inf
    ):
        trainer.fit(experiment.model, datamodule=experiment.datamodule)
    return [milliseconds / step_count for milliseconds in timer.durations_ms]


def benchmark_step() -> None:
    columns = "Stage 1", "GPU busy, %", "Stage 2", "GPU busy, %", "Peak MB"
    print_header("The whole step, ms", "Recipe", "Backend", "Graphs", *columns)
    timings = []
    for fit in _FIT_CASES:
        torch.cuda.reset_peak_memory_stats()
        times = _measure_steps(*fit, _measure_wall_time, 300 if fit[2] else 30)
        timings.append((times, torch.cuda.max_memory_allocated() / 2**20))
    for fit, (times, peak_mb) in zip(_FIT_CASES, timings, strict=True):
        cells: list[object] = []
        for wall_ms, busy_ms in zip(
            times, _measure_steps(*fit, _measure_device_time, 5), strict=True
        ):
            cells += [wall_ms, 100 * busy_ms / wall_ms]
        print_row(f"`{fit[0]}`", fit[1], "yes" if fit[2] else "no", *[*cells, "", ""][:4], peak_mb)
