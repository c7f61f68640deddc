"""Times whole training steps in Lightning's loop, with data loading, augmentation and optimizer."""

import json
import os
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from lightning import Callback

from benchmarks.kernel import build_decoder_step
from benchmarks.measure import (
    list_precisions,
    measure_faceparts_command,
    measure_interleaved,
    measure_median_seconds,
    print_header,
    print_row,
    use_precision,
)
from faceparts.cli.allocator import retain_freed_memory
from faceparts.inference.model import Model
from faceparts.io.configs import read_recipe
from faceparts.methods.mvp import sampling
from faceparts.methods.mvp.module import MVP
from faceparts.nn.precision import autocast_if_supported, autocast_if_training
from faceparts.ops import reference_backend as reference_backend
from faceparts.training.experiment import Experiment

_STEPS_PER_PRECISION = 5  # consecutive steps, after which the precision changes


class StepTimer(Callback):
    """Alternates between the precisions, and records each step's milliseconds.

    Attributes:
        durations: By stage and precision.
    """

    def __init__(self) -> None:
        self.durations: dict[tuple[int, str], list[float]] = defaultdict(list)
        self._precisions, self._precision_context = list_precisions(), ExitStack()

    def on_train_start(self, *_: Any) -> None:
        self._start_step(0)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any, **__: Any) -> None:
        elapsed = time.perf_counter() - self._start_time
        self.durations[module.stage, self._precision].append(1e3 * elapsed)
        self._start_step(trainer.global_step)

    def on_train_end(self, *_: Any) -> None:
        self._precision_context.close()

    def _start_step(self, step: int) -> None:
        self._precision = self._precisions[step // _STEPS_PER_PRECISION % len(self._precisions)]
        self._precision_context.close()
        self._precision_context.enter_context(use_precision(self._precision))
        self._start_time = time.perf_counter()


def run_fit(timer: Callback, step_count: int, *options: str) -> None:
    """Trains the default recipe on the CPU, as the command does, but with no validation or files."""
    retain_freed_memory()
    argv = [
        *("--config=hpcapsule", "--data.people=10", f"--data.steps_per_epoch={step_count}"),
        *("--trainer.max_epochs=1", "--trainer.limit_val_batches=0", "--trainer.accelerator=cpu"),
    ]
    experiment = Experiment("fit", [*argv, *options])
    # Templates grow as they learn, and the kernel's work with them.
    experiment.model.network.bank.load_state_dict(Model().network.capsules.bank.state_dict())
    trainer = experiment.build_trainer([timer], logger=False, devices=1)
    trainer.fit(experiment.model, datamodule=experiment.datamodule)


def _time_dense_decoder(pixels: int, batch: int) -> float:
    chunk_size = min(32 * 64**2 // pixels**2, batch)  # more would not fit in memory
    return (
        measure_median_seconds(build_decoder_step(pixels, 75, chunk_size, reference_backend), 0)
        * batch
        / chunk_size
    )


def benchmark_hpcapsule() -> None:
    columns = "Precision", "Stage 1", "Stage 2", "The dense decoder alone", "Speed-up of stage 1"
    print_header("HP-Capsule's whole step, ms", "Pixels", "Batch", *columns)
    for pixels, batch in ((64, 64), (128, 32)):
        timer, options = StepTimer(), (f"--data.image_size={pixels}", f"--data.batch_size={batch}")
        run_fit(timer, 120, *options, "--model.stage_two_share=0.33")
        dense = 1e3 * _time_dense_decoder(pixels, batch)
        for precision in list_precisions():
            first, second = (statistics.median(timer.durations[s, precision]) for s in (1, 2))
            print_row(pixels, batch, precision, first, second, dense, dense / first)


def benchmark_demo() -> None:
    with mock.patch.dict(os.environ, FACEPARTS_CACHE=os.path.abspath("demo-cache")):
        fit, memory = measure_faceparts_command("fit", "--config=hpcapsule", "--run_dir=demo")
        test = measure_faceparts_command("test", "--run_dir=demo")[0]
    error = json.loads(Path("demo/results.json").read_text())["metrics"]["nme_l_5"]
    columns = "`fit`, rendering included", "`test`", "Both", "NME_L", "Peak MB"
    print_header("`make demo` with an empty cache, seconds", *columns)
    print_row(fit, test, fit + test, error, memory)


def benchmark_mvp() -> None:
    network, batch, samples = MVP(**read_recipe("paper/mvp")["model"]).network, 128, 20
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    images, target, yaw = torch.rand(batch, 1, 32, 32), torch.randn(batch, 1024), torch.zeros(batch)

    def take_optimizer_step(loss: torch.Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def run_fused_step() -> None:
        with autocast_if_training(network, images):
            sampled = sampling.compute_best_code_loss(
                network, network.encode(images).h2, torch.rand(batch, samples, 10), target, yaw
            )
        take_optimizer_step(sampled.image_nll + sampled.view_nll)

    def run_full_passes() -> None:
        def compute_cost(codes: torch.Tensor) -> torch.Tensor:
            with autocast_if_supported(images):
                h2 = network.encode(images).h2
                image, view = sampling.compute_nll(network, h2, codes[:, None], target, yaw)
            return (image + view)[:, 0]

        codes = torch.rand(samples, batch, 10)
        with torch.no_grad():
            best = torch.stack([compute_cost(code) for code in codes]).argmin(0)
        take_optimizer_step(compute_cost(codes[best, torch.arange(batch)]).mean())

    columns = "Precision", "Step", "S full passes", "Speed-up"
    print_header("The step of `paper/mvp` at S = 20 and batch 128, ms", *columns)
    for precision in list_precisions():
        timers = (
            partial(measure_median_seconds, s, 0.2) for s in (run_fused_step, run_full_passes)
        )
        with use_precision(precision):
            fast, slow = measure_interleaved(*timers, rounds=3)
        print_row(precision, 1e3 * fast, 1e3 * slow, slow / fast)
