"""Launches the parallel numba kernels safely from any thread, and in a forked process.

The kernels use numba's threading layer, which on Linux shares torch's OpenMP threads. A separate
thread pool would compete with those for the cores, since they spin for milliseconds after each
torch operation. But no layer is safe everywhere: GNU OpenMP does not survive a fork, and `workqueue`
aborts if two threads enter it. So only one thread at a time uses the layer, and never after a fork.
Any other call runs the same loop serially, with the same result.
"""

import os
import threading
from typing import Any

import torch

_layer_lock = threading.Lock()


def launch_kernel(kernel: Any, *arguments: Any) -> None:
    """Calls a `compile_parallel` kernel on as many threads as torch uses, or else serially."""
    import numba  # here, since prediction needs the fork handler below, but not numba

    if not _layer_lock.acquire(blocking=False):
        kernel.py_func(*arguments)  # in Python `prange` is `range`; the loop's body stays compiled
        return
    try:
        thread_count = torch.get_num_threads()
        numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
        kernel(*arguments)
        if torch.get_num_threads() != thread_count:  # numba sets OpenMP's count when it starts
            torch.set_num_threads(thread_count)
    finally:
        _layer_lock.release()


def _disable_threading() -> None:
    _layer_lock.acquire(blocking=False)
    # As in a DataLoader's worker: torch would wait for ever on the parent's OpenMP threads.
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_disable_threading)
