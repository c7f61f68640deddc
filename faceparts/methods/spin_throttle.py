"""Keeps training on a CPU fast while other processes use its cores.

After each operation, GNU OpenMP's threads spin for milliseconds before they sleep. That suits a
process that is alone, but beside another one a thread spins on the core that its partner needs, and
a step takes many times as long. `GOMP_SPINCOUNT` would shorten the spin, but only if it is set
before torch is imported, and also while the process is alone. Its manual gives a second rule: while
there are more OpenMP threads than CPUs, they hardly spin. Idle threads switch that rule on, and no
result changes, since every operation keeps its thread count.
"""

import math
import os
import time
from pathlib import Path
from threading import Event, Thread
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

_SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")  # Linux only, like GNU OpenMP here
_CHECK_INTERVAL = 0.5  # seconds
_MAX_WAIT_FRACTION = 0.15  # of the wall time; a thread that waits longer for a core is sharing it
_PARALLEL_SIZE = 2**16  # elements; torch starts its threads for an operation on over half as many


class SpinThrottle(Callback):
    """Holds idle OpenMP threads for as long as the main thread often waits for a core."""

    def __init__(self) -> None:
        self._release_event: Event | None = None
        self._check_time, self._wait_time = math.inf, 0.0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Starts throttled, since much work precedes the first batch."""
        if trainer.strategy.root_device.type == "cpu" and _SCHEDULER_STATISTICS.exists():
            self._check_time, self._wait_time = time.perf_counter(), _read_wait_time()
            self._hold_threads()

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if (elapsed := time.perf_counter() - self._check_time) < _CHECK_INTERVAL:
            return
        wait_time = _read_wait_time()
        if wait_time - self._wait_time > _MAX_WAIT_FRACTION * elapsed:
            self._hold_threads()
        else:
            self._release_threads()
        self._check_time, self._wait_time = self._check_time + elapsed, wait_time

    on_validation_batch_end = on_test_batch_end = on_train_batch_end

    def teardown(self, *_: Any, **__: Any) -> None:
        self._release_threads()

    on_exception = teardown

    def _hold_threads(self) -> None:
        worker_count = torch.get_num_threads() - 1  # that OpenMP keeps for each calling thread
        if self._release_event is None and worker_count:
            self._release_event = Event()
            for _ in range((os.cpu_count() or 1) // worker_count):
                Thread(target=_hold_workers, args=[self._release_event], daemon=True).start()

    def _release_threads(self) -> None:
        if self._release_event:
            self._release_event.set()
        self._release_event = None


def _read_wait_time() -> float:
    """Returns the seconds for which the calling thread has been runnable but had no core."""
    return int(_SCHEDULER_STATISTICS.read_text().split()[1]) / 1e9


def _hold_workers(release_event: Event) -> None:
    torch.ones(_PARALLEL_SIZE)  # makes OpenMP start workers, which live as long as this thread
    release_event.wait()
