"""Macs, GPUs and clusters, as far as they can be simulated."""

import os
import socket

import pytest
import torch

from faceparts.methods.hpcapsule import losses
from faceparts.training.devices import resolve_auto_devices
from faceparts.training.experiment import Experiment
from tests import support
from tests.support import build_tiny_arguments, get_error_message

AUTO_SETTINGS = {"accelerator": "auto", "devices": "auto", "num_nodes": 1}


def test_auto_selects_the_cpu_on_a_mac(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("lightning.pytorch.accelerators.MPSAccelerator.is_available", lambda: True)
    trainer = Experiment("fit", []).build_trainer([], logger=False)
    assert trainer.strategy.root_device.type == "cpu"


def test_auto_selects_one_gpu_unless_a_launcher_started_more_processes(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert resolve_auto_devices(AUTO_SETTINGS) == {"devices": 1}
    assert resolve_auto_devices(AUTO_SETTINGS | {"devices": -1}) == {}
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    assert resolve_auto_devices(AUTO_SETTINGS | {"num_nodes": 2}) == {"devices": 4}
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    assert resolve_auto_devices(AUTO_SETTINGS) == {"devices": 3}


def test_a_nonzero_rank_exits_from_a_finished_run(trained):
    with socket.socket() as server_socket:  # never accepts, as when rank 0 has exited
        server_socket.bind(("127.0.0.1", 0))
        rank = {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
        rendezvous = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(server_socket.getsockname()[1]),
        }
        launcher = {"TORCHELASTIC_RUN_ID": "a", "GROUP_RANK": "0"}
        environment = os.environ | rank | rendezvous | launcher
        process = support.start_command("fit", "--run_dir", trained("mvp"), env=environment)
        try:
            output = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    assert (process.returncode, output) == (0, "")


@pytest.mark.parametrize(
    "error",
    [MemoryError(), torch.OutOfMemoryError("CUDA out of memory."), None],
    ids=["numpy", "cuda", "cpu"],
)
def test_running_out_of_memory_is_reported_in_one_line(monkeypatch, error):
    def exhaust_memory(*_):
        if error:
            raise error
        torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr(losses, "compute_balance_loss", exhaust_memory)
    assert "--data.batch_size" in get_error_message("fit", *build_tiny_arguments("hpcapsule"))
