"""A training step on a GPU, and on torch's `meta` device, which simulates one.

Meta tensors have shapes but no values, so any operation that would synchronize with the host fails.
"""

import re
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from faceparts.data.image_store import DeviceImageStore, ImageStore
from faceparts.detection import foreground
from faceparts.training.experiment import Experiment
from tests import support


class RejectHostTensors(TorchDispatchMode):
    """Rejects a host tensor in a device operation, which is either a bug or a blocking copy."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor)]
        if any(x.is_meta for x in tensors):
            assert not any(x.is_cpu and x.dim() for x in tensors), f"{function} reads host data"
        return result


class RejectNondeterministicOps(TorchDispatchMode):
    """Rejects the backward operations that CUDA rejects under `torch.use_deterministic_algorithms`."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert not re.search("(grid_sampler|adaptive_avg_pool|bicubic).*backward", str(function))
        return function(*args, **(kwargs or {}))


@contextmanager
def reject_cuda_synchronization():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.mark.parametrize(
    "synchronize",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x + torch.ones(3).to(x),
        lambda x: x[torch.tensor([0, 1])],
    ],
)
def test_meta_device_detects_each_kind_of_synchronization(synchronize):
    with RejectHostTensors(), pytest.raises((AssertionError, RuntimeError, NotImplementedError)):
        synchronize(torch.ones(3, device="meta"))


@pytest.mark.parametrize(
    "config",
    [
        "hpcapsule",
        "hpcapsule-photos",
        "paper/hpcapsule",
        "mvp",
        "paper/mvp",
        "mvp-photos",
        *(f"baselines/{name}" for name in ("scops", "cnn", "fip", "mtl")),
    ],
)
@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_gpu)])
def test_training_step_never_synchronizes(config, device, tmp_path, monkeypatch):
    argv = support.build_tiny_arguments(config) + support.write_noise_dataset(tmp_path)
    experiment = Experiment("fit", argv)
    module, data = experiment.model, experiment.datamodule
    trainer_options = {"logger": False, "accelerator": "cpu"}
    # HP-Capsule ends in stage 2.
    experiment.build_trainer([], **trainer_options).fit(module, datamodule=data)
    monkeypatch.setattr(type(module), "is_logging_step", False)
    module.to(device).train().zero_grad()
    if device == "cuda" and config == "hpcapsule":  # the paper recipe covers the reference backend
        module.network.decoder.backend = "triton"
    batch = move_data_to_device(next(iter(data.train_dataloader())), device)

    def run_step():
        module.training_step(data.augment_batch(data.as_floats(batch))).backward()

    run_step()  # uploads the cached constants
    with RejectHostTensors() if device == "meta" else reject_cuda_synchronization():
        run_step()
    assert sum(weight.grad is not None for weight in module.parameters()) > 5
    if device == "meta":
        monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
        with RejectNondeterministicOps():
            run_step()


@pytest.mark.parametrize("masked", [False, True])
def test_device_store_matches_host_store(masked, monkeypatch):
    monkeypatch.setattr("faceparts.data.image_store._ROWS_PER_UPLOAD", 4)
    rng = np.random.default_rng(0)
    columns = {"image": rng.integers(256, size=(9, 3, 16, 16), dtype=np.uint8)}
    if masked:
        columns |= {"mask": columns["image"][:, 1], "has_mask": np.arange(9) > 0}
    cached = ImageStore(columns)
    resident, row_indices = DeviceImageStore(cached, torch.device("cpu")), np.array([8, 0, 8, 4])
    assert np.array_equal(resident.load_images(row_indices), columns["image"][row_indices])
    assert torch.equal(resident.load_foregrounds(row_indices), cached.load_foregrounds(row_indices))
    assert torch.equal(
        resident.load_foregrounds(row_indices)[1],
        foreground.estimate_foreground(cached.load_images(row_indices))[1],
    )


def test_images_stay_on_host_when_gpu_memory_is_low(monkeypatch):
    host_store = ImageStore({"image": np.zeros((10, 3, 16, 16), np.uint8)})
    monkeypatch.setattr("faceparts.data.image_store.DeviceImageStore", lambda *_: "resident")
    for free_bytes, expected in ((20_000, host_store), (50_000, "resident")):
        monkeypatch.setattr(
            torch.cuda, "mem_get_info", lambda _, free_bytes=free_bytes: (free_bytes, free_bytes)
        )
        assert host_store.to_device(torch.device("cuda")) is expected
