"""Measures the training step while a second `fit` runs on the same cores.

Run as a module, this file is one of those fits, which trains whenever its parent asks.
"""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from lightning import Callback

from benchmarks.measure import list_precisions, print_header, print_row, use_precision
from benchmarks.peer import Worker
from benchmarks.training import run_fit

_WARM_UP_STEPS = 10
_SETTLING_SECONDS = 2.0  # untimed, for `SpinThrottle` to notice that the other fit has started
_TIMED_SECONDS = 4.0


class OnDemandTimer(Callback):
    """For each line on stdin, trains for a while and prints the mean seconds of a step."""

    def __init__(self) -> None:
        self._steps = self._schedule_steps()

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        next(self._steps)

    def _schedule_steps(self) -> Iterator[None]:
        """Yields whenever the trainer is to take one more step."""
        yield from [None] * _WARM_UP_STEPS
        print(json.dumps("ready"), flush=True)
        for _ in sys.stdin:
            for duration in (_SETTLING_SECONDS, _TIMED_SECONDS):
                start, step_count = time.perf_counter(), 0
                while (elapsed := time.perf_counter() - start) < duration:
                    step_count += 1
                    yield
            print(elapsed / step_count, flush=True)
        raise SystemExit


def _time_steps(*workers: Worker) -> float:
    """Returns the mean milliseconds of a step while all of `workers` train."""
    for worker in workers:
        worker.send_request()
    return 1e3 * statistics.mean(worker.read_response() for worker in workers)


def benchmark_two_fits() -> None:
    columns = "Precision", "Alone", "Beside a second `fit`", "Ratio"
    print_header("The default training step on all cores, mean ms", *columns)
    for precision in list_precisions():
        with use_precision(precision), ExitStack() as stack:
            workers = []
            for _ in range(2):  # one at a time, since the first fills the caches
                workers.append(stack.enter_context(Worker(sys.executable, "-m", __name__)))
                workers[-1].read_response()
            alone, shared = (_time_steps(*workers[:count]) for count in (1, 2))
        print_row(precision, alone, shared, shared / alone)


if __name__ == "__main__":
    run_fit(OnDemandTimer(), step_count=100_000)
