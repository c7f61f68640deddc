"""A worker pool of threads or forked processes. On small images, threads contend for the GIL."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from threadpoolctl import threadpool_limits

_worker_function: Callable[[Any], Any]  # set in each forked worker


def can_fork() -> bool:
    """Returns whether workers can be forked. A spawned one would take seconds to import torch."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


@contextmanager
def start_pool(
    function: Callable[[Any], Any], worker_count: int, use_processes: bool
) -> Iterator[Callable[[Any], Future[Any]]]:
    """Yields a function that schedules `function(argument)` and returns its future."""
    pool: Executor = ThreadPoolExecutor(worker_count)
    if use_processes:
        context = multiprocessing.get_context("fork")  # workers inherit `function` unpickled
        pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (function,))
    task = _call_worker_function if use_processes else function
    try:
        with threadpool_limits(1, "blas"):
            yield lambda argument: pool.submit(task, argument)
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports it, and stops the pool
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # replaces Lightning's handler
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Exits when the parent does, since orphaned workers would hold the cache's lock forever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_worker_function(argument: Any) -> Any:
    return _worker_function(argument)
