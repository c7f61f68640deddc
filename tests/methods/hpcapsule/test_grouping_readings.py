import pytest
import torch

import faceparts
from faceparts.methods.hpcapsule.grouping import EncodedSample
from tests.support import SMALL_CAPSULES

FACE_COUNT = 16
IS_LEFT = torch.arange(12) < 6
IS_EVEN = torch.arange(12) % 2 == 0


def fit_labels(grouping):
    """Returns the [faces, subparts] labels of subparts in a left and a right cluster.

    The even subparts move against the odd ones, and the first one changes sides on the first face.
    """
    torch.manual_seed(0)
    settings = SMALL_CAPSULES | {"parts": 2, "smoothing": 0.0}
    network = faceparts.HPCapsule(**settings, encoder="scae", grouping=grouping).network.eval()
    images = torch.rand(FACE_COUNT, 3, 32, 32)
    subparts = network.encoder(images).detach()
    pose = subparts.pose.clone()
    pose[..., 0, 2] = torch.where(IS_LEFT, -0.4, 0.4)
    pose[..., 1, 2] = torch.linspace(-0.3, 0.3, FACE_COUNT)[:, None] * torch.where(IS_EVEN, 1, -1)
    pose[0, 0, 0, 2] = 0.4
    subparts = subparts._replace(pose=pose)
    network.grouping.fit(EncodedSample(images, images[:, 0], subparts), network.decoder, True)
    return network.compute_pseudo_labels(subparts).argmax(-1)


@pytest.mark.parametrize(
    ("grouping", "expected_cluster"),
    [("trajectory", IS_LEFT), ("maps", IS_LEFT), ("motion", IS_EVEN)],
)
def test_shared_groupings_give_every_face_the_same_clusters(grouping, expected_cluster):
    labels = fit_labels(grouping)
    assert torch.equal(labels == labels[0, 0], expected_cluster.expand(FACE_COUNT, -1))


def test_position_grouping_follows_a_subpart_that_changes_sides():
    labels = fit_labels("position")
    assert labels[0, 0] == labels[0, -1] != labels[1, 0]


@pytest.mark.parametrize("grouping", ["position", "trajectory", "maps", "motion"])
def test_smoothing_blurs_the_part_maps_of_every_kmeans_grouping(grouping):
    shipped = faceparts.load().network.capsules
    images = torch.rand(2, 3, 64, 64)

    def compute_roughness(smoothing):
        settings = vars(shipped.settings) | {
            "smoothing": smoothing,
            "grouping": grouping,
            "looks": 1,
        }
        network = faceparts.HPCapsule(**settings).network.eval()
        network.copy_autoencoder(shipped)
        return network.segment(images).maps.diff().square().mean()

    assert compute_roughness(0.1) < 0.8 * compute_roughness(0.0)
