"""Selects and describes the hardware that a command uses."""

import os
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.utilities import rank_zero_only


def is_rank_zero() -> bool:
    """Returns whether this is the main process. It works before the ranks have connected."""
    return bool(rank_zero_only.rank == 0)  # type: ignore[attr-defined]


def resolve_auto_devices(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns replacements for the values `auto` among the `trainer` settings.

    Lightning's own `auto` would select Apple's GPU, and every CUDA GPU.
    """
    overrides: dict[str, Any] = {}
    if settings["accelerator"] == "auto" and not torch.cuda.is_available():
        overrides["accelerator"] = "cpu"
    if settings["devices"] == "auto":  # one for each process that a launcher started on this node
        task_count = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
        tasks_per_node = max(task_count // max(settings["num_nodes"], 1), 1)
        overrides["devices"] = int(os.environ.get("LOCAL_WORLD_SIZE", tasks_per_node))
    return overrides


def describe_hardware(trainer: Trainer) -> str:
    """Returns a phrase such as "the CPU (2 threads)"."""
    device, world_size = trainer.strategy.root_device, trainer.world_size
    if device.type == "cpu":
        thread_count = torch.get_num_threads()
        processes = f"{world_size} processes of " if world_size > 1 else ""
        return f"the CPU ({processes}{thread_count} thread{'s' if thread_count > 1 else ''})"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "GPU"
    return f"{world_size} x {name} ({device.type})" if world_size > 1 else f"{name} ({device})"


def limit_threads_per_rank(trainer: Trainer) -> None:
    """Divides this node's CPU cores among its ranks."""
    cores_per_rank = max((os.cpu_count() or 1) // trainer.num_devices, 1)
    torch.set_num_threads(min(cores_per_rank, torch.get_num_threads()))
