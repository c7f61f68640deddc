import sys
import threading
from types import SimpleNamespace

import pytest
import torch

from faceparts.methods import spin_throttle
from faceparts.methods.spin_throttle import SpinThrottle

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def build_trainer(device):
    return SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device(device)))


def count_holding_threads():
    threads = [thread for thread in threading.enumerate() if "_hold_workers" in thread.name]
    for thread in threads:
        thread.join(timeout=0.2)
    return sum(thread.is_alive() for thread in threads)


@pytest.fixture
def clock(monkeypatch):
    """Simulates two cores with a torch thread for each, and returns the two times to advance."""
    clock = SimpleNamespace(wall_time=0.0, wait_time=0.0)
    monkeypatch.setattr(spin_throttle, "os", SimpleNamespace(cpu_count=lambda: 2))
    monkeypatch.setattr(
        spin_throttle, "time", SimpleNamespace(perf_counter=lambda: clock.wall_time)
    )
    monkeypatch.setattr(spin_throttle, "_read_wait_time", lambda: clock.wait_time)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    return clock


def test_threads_are_held_only_while_the_main_thread_waits_for_a_core(clock):
    throttle, thread_counts = SpinThrottle(), []
    throttle.setup(build_trainer("cpu"), None, "fit")
    for wait_fraction in (0.02, 0.5, 0.4):
        clock.wall_time, clock.wait_time = clock.wall_time + 1, clock.wait_time + wait_fraction
        throttle.on_train_batch_end()
        thread_counts.append(count_holding_threads())
    throttle.teardown()
    assert [*thread_counts, count_holding_threads()] == [0, 2, 2, 0]


def test_no_thread_is_held_on_a_gpu(clock):
    throttle = SpinThrottle()
    throttle.setup(build_trainer("cuda"), None, "fit")
    clock.wall_time = clock.wait_time = 1
    throttle.on_train_batch_end()
    assert count_holding_threads() == 0
