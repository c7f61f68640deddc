import numpy as np
import pytest
import torch
from torch.nn import functional

from faceparts.geometry import Window
from faceparts.inference.labels import project_labels, upsample_labels
from faceparts.types import Parts


@pytest.mark.parametrize("side", [16, 17, 100])
def test_upsampled_labels_match_the_labels_of_upsampled_maps(side):
    maps = torch.rand(2, 4, 16, 16, generator=torch.Generator().manual_seed(0)) / 3
    expected = Parts.from_maps(functional.interpolate(maps, side, mode="bilinear")).labels[1]
    assert len(expected.unique()) == 5
    assert (upsample_labels(Parts.from_maps(maps), 1, side) != expected.numpy()).mean() < 1e-3


@pytest.mark.parametrize("rotation", [0, 0.7, np.pi])
def test_projected_label_lands_where_its_window_maps_it(rotation):
    labels, window = np.zeros((40, 40), np.uint8), Window(70, 50, 80, rotation)
    labels[4:9, 24:29] = 1
    patch, corner = project_labels(labels, window, (160, 120))
    centroid = np.argwhere(patch).mean(0)[::-1] + corner
    np.testing.assert_allclose(centroid, window.to_photo(np.array([[26, 6]]), 40)[0], atol=0.3)
