import shutil
from pathlib import Path

import pytest

from faceparts.training import code_digests

SOURCES = {
    "user_method.py": "from user_constants import SCALE\ndef f():\n    import user_package.a\n",
    "user_constants.py": "import json, torch\nSCALE = 1\n",
    "user_package/a.py": "from . import b\n",
    "user_package/b.py": "import user_method\n",
    "user_package/invalid.py": "print 'Python 2'\n",
    "user_callback.py": "raise RuntimeError('hashing must import nothing')\n",
    "unrelated.py": "",
}
SETTINGS = ["user_method.Parts", [{"class_path": "user_callback:Hook"}], "resnet18.a1", 0.5, None]


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, source in SOURCES.items():
        (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    monkeypatch.syspath_prepend(tmp_path / "project")
    return tmp_path / "project"


@pytest.mark.parametrize("name", SOURCES)
def test_digest_covers_exactly_the_imported_user_code(project, name):
    original = code_digests.compute_code_digest(SETTINGS)
    (project / name).write_text(SOURCES[name] + "x = 2\n")
    assert (code_digests.compute_code_digest(SETTINGS) == original) == (name == "unrelated.py")


def test_digest_is_independent_of_the_codes_location(project, monkeypatch):
    original = code_digests.compute_code_digest(SETTINGS)
    shutil.move(project, "moved")
    monkeypatch.syspath_prepend(Path("moved").resolve())
    assert (
        code_digests.compute_code_digest(SETTINGS)
        == original
        != code_digests.compute_code_digest([])
    )
