import tempfile
from pathlib import Path

import pytest

from faceparts import paths


@pytest.mark.parametrize("home", ["~/.cache/faceparts", "{}/file/faceparts"])
def test_cache_is_a_private_temporary_directory_with_no_home(home, monkeypatch, tmp_path):
    Path("file").touch()
    monkeypatch.delenv("FACEPARTS_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: home.format(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    directory = paths.get_cache_directory()
    assert (directory.parent, directory.stat().st_mode & 0o777) == (tmp_path, 0o700)
    assert not Path("~").exists()
