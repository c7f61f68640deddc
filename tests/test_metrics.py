import numpy as np
import pytest
import torch
from hypothesis import given, strategies

from faceparts.metrics import NCD, NME, ncd, nme


def test_ncd_matches_a_worked_example():
    maps = torch.zeros(1, 3, 7, 9)
    maps[0, 0, [0, 0, 6, 6], [0, 8, 0, 8]] = 1  # corners, each 5 from the centre (3-4-5)
    maps[0, 1, 0, [0, 4]] = torch.tensor([3.0, 1.0])  # centroid at 1: (3 * 1 + 1 * 3) / 4
    assert ncd(maps).item() == pytest.approx((5 + 1.5) / 2)  # the empty part is left out


def test_nme_is_normalized_by_the_eye_centres():
    truth = torch.zeros(1, 68, 2)
    truth[0, [36, 39, 42, 45], 0] = torch.tensor([0.0, 10, 20, 30])  # centres 20 apart, corners 30
    predicted = truth.clone()
    predicted[0, :17] += torch.tensor([6.0, 8.0])  # a quarter of the points are 10 away
    assert nme(predicted, truth).item() == pytest.approx(100 * 2.5 / 20)
    assert nme(predicted[:, :3], truth[:, :3], torch.tensor([50.0])).item() == pytest.approx(20)


@given(strategies.integers(0, 10**6), strategies.integers(1, 11))
def test_metric_classes_match_plain_loops_for_any_batch_size(seed, batch_size):
    rng = np.random.default_rng(seed)
    maps, (predicted, truth) = rng.random((11, 2, 5, 6)), rng.random((2, 11, 5, 2))
    maps[3] = 0
    coordinates = np.stack(np.mgrid[:5, :6], -1).reshape(-1, 2)
    distances = [
        np.average(
            np.linalg.norm(coordinates - np.average(coordinates, 0, part), axis=1), weights=part
        )
        for part in np.delete(maps, 3, 0).reshape(20, -1)
    ]
    errors = [
        np.linalg.norm(p - t, axis=1).mean() / np.linalg.norm(t[0] - t[1])
        for p, t in zip(predicted, truth, strict=True)
    ]
    concentration, error = NCD(), NME()
    for rows in torch.arange(11).split(batch_size):
        concentration.update(torch.tensor(maps)[rows])
        error.update(torch.tensor(predicted)[rows], torch.tensor(truth)[rows])
    assert concentration.compute().item() == pytest.approx(np.mean(distances), rel=1e-5)
    assert error.compute().item() == pytest.approx(100 * np.mean(errors), rel=1e-5)


def test_invalid_shapes_are_rejected():
    with pytest.raises(ValueError, match="both be"):
        nme(torch.zeros(2, 5, 2), torch.zeros(1, 5, 2))
    with pytest.raises(ValueError, match="distance"):
        nme(torch.zeros(1, 7, 2), torch.zeros(1, 7, 2))
