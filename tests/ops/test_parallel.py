"""Prediction and backpropagation in threads and forked processes.

Each case needs a new interpreter, since numba selects its threading layer once and a failure aborts.
"""

import os
import subprocess
import sys

import pytest

from tests import support

SCRIPT = """
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numba
import torch

import faceparts
from faceparts import ops

torch.set_num_threads(2)
model, pose = faceparts.load(), 0.5 * torch.eye(2, 3).expand(16, 40, 2, 3)
initial_visibility = torch.rand(40, 8, 8)


def predict_and_backpropagate(_):
    visibility = initial_visibility.clone().requires_grad_()
    ops.part_maps(pose, torch.ones(16, 40, 2), visibility, (64, 64), ops.Activation()).sum().backward()
    return visibility.grad.tolist(), (model.find("face.png")[0].labels > 0).sum().item()


def check_results(results):
    for gradient, area in results:
        assert gradient == expected_gradient and abs(area - expected_area) < 0.01 * expected_area
    print(len(results))


expected_gradient, expected_area = predict_and_backpropagate(0)
print(numba.threading_layer())
with ThreadPoolExecutor(4) as threads:
    check_results(list(threads.map(predict_and_backpropagate, range(8))))
with multiprocessing.get_context("fork").Pool(2) as processes:
    check_results(processes.map_async(predict_and_backpropagate, range(2)).get(timeout=120))
loader = torch.utils.data.DataLoader(
    [0], collate_fn=predict_and_backpropagate, num_workers=1, timeout=120, multiprocessing_context="fork"
)
check_results(list(loader))
print(torch.get_num_threads())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and numba's OpenMP layer")
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_model_works_in_threads_process_pools_and_data_loader_workers(layer):
    support.render_portrait(1).image.save("face.png")
    environment = os.environ | {
        "NUMBA_THREADING_LAYER": layer,
        "OMP_NUM_THREADS": "2",
        "PYTHONPATH": str(support.REPOSITORY),
    }
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
    )
    assert process.stdout.split() == [layer, "8", "2", "1", "2"], process.stderr
