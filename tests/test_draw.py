import numpy as np
import torch
from skimage.color import rgb2lab

from faceparts import draw


def test_remainder_part_is_outlined_only_against_the_background():
    labels = torch.zeros(1, 9, 12, dtype=torch.long)
    labels[0, :8], labels[0, 2:5, 2:5], labels[0, 2:5, 7:10] = 3, 1, 2
    blended = draw.overlay(torch.zeros(1, 3, 9, 12), labels, opacity=0.4, outlines=True)[0]
    alpha = blended.amax(0) / (torch.tensor(draw.PALETTE).amax(1)[labels[0]] / 255).clamp(min=0.1)
    np.testing.assert_allclose(alpha[:, 3], [1, 0.06, 1, 0.4, 1, 0.06, 0.06, 1, 0], atol=0.003)


def test_first_ten_part_colours_are_distinct():
    lab = torch.from_numpy(rgb2lab(torch.tensor(draw.PALETTE[:11]).numpy() / 255))
    assert torch.pdist(lab).min() > 35


def test_overlay_accepts_an_unbatched_image():
    image, labels = torch.rand(3, 8, 8), torch.arange(64).view(8, 8) // 20
    assert torch.equal(draw.overlay(image, labels), draw.overlay(image[None], labels[None])[0])
