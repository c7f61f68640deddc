import shutil

import pytest

import faceparts
from tests import support


@pytest.fixture(scope="session")
def model():
    """The shipped HP-Capsule. Tests must not modify it."""
    return faceparts.load()


@pytest.fixture(scope="session")
def tested_run(trained, tmp_path_factory):
    """A tiny HP-Capsule run after `test`, which stores a landmark probe. Tests must not modify it."""
    run = shutil.copytree(trained("hpcapsule"), tmp_path_factory.mktemp("tested") / "run")
    with pytest.MonkeyPatch.context() as patch:  # function-scoped fixtures have not run yet
        patch.setenv("WANDB_MODE", "disabled")
        support.run_command("test", "--run_dir", run)
    return run
