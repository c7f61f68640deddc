import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch

from faceparts import ops
from tests import support

KERNEL_SOURCE = """
from faceparts.ops.helper import value
from faceparts.ops.jit import compile_serial

@compile_serial
def kernel():
    return value()
"""
HELPER_SOURCE = (
    "from faceparts.ops.jit import compile_inline\n@compile_inline\ndef value():\n    return {}\n"
)


def test_edited_helper_is_recompiled_in_a_read_only_install_with_no_home(tmp_path):
    Path("faceparts/ops").mkdir(parents=True)
    for name in ("paths.py", "errors.py", "ops/jit.py"):
        shutil.copy(support.REPOSITORY / "faceparts" / name, f"faceparts/{name}")
    # A file blocks the cache directory.
    for name in ("__init__.py", "ops/__init__.py", "ops/__pycache__"):
        Path("faceparts", name).touch()
    Path("faceparts/ops/kernel.py").write_text(KERNEL_SOURCE)
    inherited = {k: v for k, v in os.environ.items() if "CACHE" not in k}
    environment = inherited | {
        "HOME": str(tmp_path / "faceparts/errors.py"),
        "TMPDIR": str(tmp_path),
    }
    code = "from faceparts.ops.kernel import kernel; print(kernel(), len(kernel.stats.cache_hits))"
    outputs = []
    for value in (1, 1, 2):
        Path("faceparts/ops/helper.py").write_text(HELPER_SOURCE.format(value))
        outputs.append(
            subprocess.check_output([sys.executable, "-c", code], env=environment).split()
        )
    assert outputs == [[b"1", b"0"], [b"1", b"1"], [b"2", b"0"]]


def test_mps_selects_the_cpu_kernel():
    module, device = ops.select_backend("auto", torch.device("mps"))
    assert (module.__name__, device.type) == ("faceparts.ops.numba_backend", "cpu")
