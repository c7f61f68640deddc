"""Measures time and peak memory, and prints Markdown tables."""

import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from threadpoolctl import threadpool_limits

from faceparts.nn.precision import has_fast_bf16
from faceparts.version import VERSION

_CPU_INFO = Path("/proc/cpuinfo")
_RSS_UNIT = 2**20 if sys.platform == "darwin" else 2**10  # to megabytes

# A child's peak memory counts its parent's at the fork, so a small intermediate process launches it.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_median_seconds(function: Callable[[], object], budget: float = 1.0) -> float:
    """Returns the median seconds of the calls that fit in `budget`: at least two, after a warm-up."""
    function()
    durations: list[float] = []
    while len(durations) < 2 or sum(durations) < budget:
        start = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def measure_interleaved(*timers: Callable[[], float], rounds: int = 5) -> list[float]:
    """Returns each timer's median. The timers are interleaved, since a shared machine's speed drifts."""
    readings = [[timer() for timer in timers] for _ in range(rounds)]
    return list(map(statistics.median, zip(*readings, strict=True)))


@contextmanager
def limit_to_one_core() -> Iterator[None]:
    """Limits this process to one core. A codec's threads obey only on Linux, through affinity."""
    thread_count, cores = (
        torch.get_num_threads(),
        getattr(os, "sched_getaffinity", lambda _: None)(0),
    )
    torch.set_num_threads(1)
    if cores:
        os.sched_setaffinity(0, {min(cores)})
    with threadpool_limits(1):
        yield
    if cores:
        os.sched_setaffinity(0, cores)
    torch.set_num_threads(thread_count)


def list_precisions() -> list[str]:
    """Returns the precisions that this processor can be measured in."""
    return ["bf16", "float32"] if has_fast_bf16(torch.device("cpu")) else ["float32"]


@contextmanager
def use_precision(precision: str) -> Iterator[None]:
    """With "float32", this process and its children run as on a processor that lacks bf16."""
    with mock.patch.dict(os.environ, FACEPARTS_BF16=str(int(precision == "bf16"))):
        yield


def get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_UNIT


def measure_python_command(*arguments: object) -> tuple[float, float]:
    """Runs `python` with `arguments`, and returns its wall seconds and peak megabytes."""
    start = time.perf_counter()
    command_line = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    process = subprocess.run(command_line, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    return time.perf_counter() - start, int(process.stdout) / _RSS_UNIT


def measure_faceparts_command(*arguments: object) -> tuple[float, float]:
    return measure_python_command("-m", "faceparts", *arguments)


def print_header(title: str, *columns: str) -> None:
    print(f"\n**{title}**\n\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}", flush=True)


def print_row(*cells: object) -> None:
    formatted_cells = (
        f"{c:,.{0 if c >= 100 else 1 if c >= 10 else 2}f}" if isinstance(c, float) else str(c)
        for c in cells
    )
    print(f"| {' | '.join(formatted_cells)} |", flush=True)


def print_machine() -> None:
    """Prints the hardware and the versions that the preceding tables were measured with."""
    names = re.findall(r"model name\s*: (.*)", _CPU_INFO.read_text()) if _CPU_INFO.exists() else []
    bf16 = "with" if "bf16" in list_precisions() else "without"
    print(
        f"\n*{[*names, platform.machine()][0]}, {os.cpu_count()} cores, {bf16} bf16; "
        f"faceparts {VERSION}, torch {torch.__version__.partition('+')[0]}.*"
    )
