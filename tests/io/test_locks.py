import errno
import fcntl
import os
from pathlib import Path

import pytest

from faceparts.io import locks
from tests import support


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def no_flock(request, monkeypatch):
    def fail_to_lock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", fail_to_lock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.4)


def test_lease_excludes_a_second_holder(no_flock):
    with (
        locks.acquire_lock(Path("lock")),
        pytest.raises(TimeoutError),
        locks.acquire_lock(Path("lock"), wait=False),
    ):
        pass


@pytest.mark.parametrize("no_flock", [errno.ENOLCK], indirect=True)
def test_stale_lease_from_another_node_does_not_block_fit(no_flock, tmp_path):
    with locks.acquire_lock(Path("lock")):
        stale_lease = Path("lock.lease").read_text().replace(os.uname().nodename, "elsewhere")
    Path("run").mkdir()
    Path("run/.lock.lease").write_text(stale_lease)
    Path("faces").mkdir()
    data = support.write_noise_dataset(tmp_path / "faces")
    assert "Finished" in support.run_command(
        "fit", *support.build_tiny_arguments("mvp"), *data, "--run_dir=run"
    )
