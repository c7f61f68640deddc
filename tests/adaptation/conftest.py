import pytest

import faceparts
from tests.adaptation import labelled_photos


@pytest.fixture(scope="session")
def adapted_path(tmp_path_factory, shared_cache):
    """Weights that were adapted to one photo's classes, which need a wide crop, and its landmarks."""
    directory = tmp_path_factory.mktemp("adapted")
    root = labelled_photos.write_dataset(directory / "data", [0], with_neck=True, landmarks=True)
    faceparts.adapt(root, directory / "adapted.ckpt", steps=3)
    return directory / "adapted.ckpt"
