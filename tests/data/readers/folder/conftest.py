import pytest

from faceparts.data import readers
from faceparts.data.readers.layout import Selection


@pytest.fixture
def read_folder(tmp_path):
    """Writes empty `files` and the text or images of `contents`, and reads them as a data set."""

    def read(files=(), contents=None, task="parts", **options):
        for name, content in (dict.fromkeys(files, "") | (contents or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                (tmp_path / name).write_text(content, encoding="utf-8")
            else:
                content.save(tmp_path / name)
        return readers.read("folder", str(tmp_path), Selection(task, **options))

    return read
