import math

import pytest
import torch

from faceparts.methods.hpcapsule import losses
from faceparts.methods.illumination import normalize_illumination
from faceparts.nn.filters import compute_pixel_centres


def test_presence_loss_penalizes_each_marginal():
    # The images use 2 and 0 subparts against tau = 1, and each subpart is used once.
    assert losses.compute_presence_loss(torch.tensor([[1.0, 1], [0, 0]]), active_count=1) == 1
    # Each image uses 1 subpart, and the subparts are used 2 and 0 times.
    assert losses.compute_presence_loss(torch.tensor([[1.0, 0], [1, 0]]), active_count=1) == 1


def test_visibility_losses_match_hand_calculation():
    concentration = losses.compute_concentration_loss(torch.ones(1, 2, 2), compute_pixel_centres(2))
    balance = losses.compute_balance_loss(torch.stack([torch.zeros(2, 2), torch.ones(2, 2)]))
    assert concentration == pytest.approx(0.5**0.5)
    assert balance == pytest.approx(0.5**0.5)


def test_part_losses_match_hand_calculation():
    uniform, labels = torch.full((1, 3, 4), 0.25).log(), torch.eye(4)[None, :3]
    maps = torch.tensor([0.0, 4]).view(2, 1, 1, 1).expand(2, 1, 3, 3)
    assert losses.compute_relation_loss(uniform) == pytest.approx(math.log(4))
    assert losses.compute_classification_loss(uniform, labels) == pytest.approx(math.log(4))
    assert losses.compute_silhouette_loss(maps) == pytest.approx(2)


def test_reconstruction_loss_is_a_normalized_mixture():
    def compute_loss(coverage, foreground):
        coverage, foreground = (torch.full((1, 1, 1), x) for x in (coverage, foreground))
        return losses.compute_reconstruction_loss(coverage, coverage, foreground, foreground, 0.1)

    peak_log_density = -1.5 * math.log(2 * math.pi * 0.1**2)
    assert compute_loss(50.0, foreground=1.0) == pytest.approx(-peak_log_density, abs=0.01)
    assert compute_loss(0.0, foreground=0.0) == 0
    assert compute_loss(50.0, foreground=0.0) > 5


def test_normalized_target_is_the_same_for_light_and_dark_skin():
    image = torch.ones(1, 3, 32, 32)
    image[..., 12:15, 8:24] = 0.4
    light, dark = (
        normalize_illumination(tone * image, torch.ones(1, 32, 32), 0.08) for tone in (0.9, 0.3)
    )
    assert (light - dark).abs().max() < 0.04
