"""The wheel, used outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests import support

PREDICT_SCRIPT = """
import sys

from faceparts import cli
from faceparts.io.configs import find_config

assert "/site/" in cli.__file__ and "/site/" in str(find_config("paper/mvp"))
for name in ("shipped", "shipped-mvp"):
    cli.main(["predict", "me.jpg", f"--out={name}-out", f"--ckpt_path={name}"])
print(sorted(sys.modules.keys() & {"lightning", "numba", "scipy", "skimage", "timm", "torchvision"}))
"""


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The unpacked wheel."""
    source, output = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns("__pycache__")
    for directory in ("faceparts", "configs"):
        shutil.copytree(support.REPOSITORY / directory, source / directory, ignore=ignored)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(support.REPOSITORY / file, source)
    build_script = f"from setuptools.build_meta import build_wheel; build_wheel({str(output)!r})"
    subprocess.run(
        [sys.executable, "-c", build_script], cwd=source, check=True, capture_output=True
    )
    with zipfile.ZipFile(next(output.glob("*.whl"))) as wheel:
        wheel.extractall(output / "site")
    return output / "site"


def list_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory) for path in paths if "__pycache__" not in path.parts}


def test_wheel_holds_every_module_weight_page_and_config(site_directory):
    configs = {Path("configs", path) for path in list_files(support.REPOSITORY / "configs")}
    expected = list_files(support.REPOSITORY / "faceparts") | configs
    assert Path("weights/hpcapsule.ckpt") in expected
    assert list_files(site_directory / "faceparts") == expected


def test_wheel_predicts_with_the_shipped_weights_and_without_slow_imports(site_directory):
    support.render_portrait(1).image.save("me.jpg")
    environment = os.environ | {"PYTHONPATH": str(site_directory)}
    command = [sys.executable, "-c", PREDICT_SCRIPT]
    assert subprocess.check_output(command, env=environment, text=True).splitlines()[-1] == "[]"
    for name in ("shipped", "shipped-mvp"):
        assert support.read_csv(f"{name}-out/predictions.csv")[0]["status"] == "ok"
