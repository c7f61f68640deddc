import gc
import os
import sys

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings

# Before the package is imported, since the libraries that it imports read these once.
os.environ["TRITON_INTERPRET"] = "0" if torch.cuda.is_available() else "1"
os.environ["HF_HUB_OFFLINE"] = "1"  # no test may download
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime's official builds report to Microsoft
if not torch.cuda.is_available():  # otherwise torch searches for NVML at every optimizer step
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

from faceparts.methods.hpcapsule.extensions import keypoints
from tests import shortened, support

# The first two need none of the ops kernels, which the other worker compiles in the meantime.
LONGEST_TESTS = (
    "tests/methods/test_learning.py",
    "tests/test_install.py",
    "tests/training/test_resume.py",
    "tests/training/test_devices.py",
    "tests/reproduce/test_reproduce.py",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """Collects garbage less often than Python's default of every 700 allocations."""
    gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """Starts the longest tests first, so that the workers finish together."""
    items.sort(key=lambda item: [not item.nodeid.startswith(x) for x in LONGEST_TESTS])


def pytest_collection_finish():
    """Excludes the imported libraries' objects from garbage collection."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def shortened_auxiliary_work():
    with shortened.shorten_auxiliary_work():
        yield


@pytest.fixture
def full_keypoint_fit(monkeypatch):
    """Restores the default step count of `KeypointHead.fit`. Do not combine it with `trained`."""
    monkeypatch.setattr(keypoints, "_STEP_COUNT", shortened.DEFAULT_KEYPOINT_STEP_COUNT)


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One cache for all workers, so that each small set is rendered once."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    os.environ["FACEPARTS_CACHE"] = str(root / "cache")
    return root


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr(sys, "path", sys.path.copy())  # commands append the working directory
    known_modules = set(sys.modules)
    yield
    for name in sys.modules.keys() - known_modules:  # such as mine.py, which other tests write too
        if str(vars(sys.modules[name]).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(scope="session")
def trained(shared_cache):
    """Returns the directory of a config's finished tiny run, trained once. Tests must not change it."""

    def get_run_directory(config):
        directory = shared_cache / "trained" / config.replace("/", "-")
        directory.parent.mkdir(exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if not (directory / "finished.json").exists():
                support.run_command(
                    "fit", *support.build_tiny_arguments(config), "--run_dir", directory
                )
        return directory

    return get_run_directory
