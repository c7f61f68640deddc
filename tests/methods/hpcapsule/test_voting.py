import pytest
import torch

import faceparts
from faceparts.methods.hpcapsule.extensions.canonical_masks import MASK_SIZE, MeanFace
from faceparts.methods.hpcapsule.extensions.part_maps import LearnedForeground
from faceparts.nn import affine
from faceparts.nn.filters import compute_pixel_centres
from tests import support

CENTRES = torch.tensor([[-0.4, 0], [0.4, 0]])
MEAN_POSITIONS = compute_pixel_centres(4) * 0.8
MEAN_FRAMES = torch.cat([0.3 * torch.eye(2).expand(16, 2, 2), MEAN_POSITIONS[..., None]], -1)


@pytest.fixture
def network():
    """With two round features, each of which has the four nearest subparts."""
    network = faceparts.HPCapsule(subparts=16, parts=3).network
    masks = (torch.cdist(CENTRES, compute_pixel_centres(MASK_SIZE)) < 0.2).view(
        2, MASK_SIZE, MASK_SIZE
    )
    overlap = (torch.cdist(MEAN_POSITIONS, CENTRES) < 0.3).float()
    network.grouping.set_mean_face(MeanFace(masks.float(), MEAN_FRAMES, overlap, overlap))
    return network


def compute_labels(network, frames):
    subparts = faceparts.Subparts(torch.ones(frames.shape[:2]), frames, None, None)
    return network.compute_pseudo_labels(subparts)


def test_features_take_the_head_pose_whichever_subparts_vote(network):
    head = torch.tensor([[0.9, -0.2, 0.1], [0.2, 0.9, -0.05]])
    frames = affine.compose(head, MEAN_FRAMES)[None]
    poses = network.grouping.estimate_poses(frames, torch.rand(1, 16, 2))
    torch.testing.assert_close(poses, head.expand(1, 2, 2, 3), atol=1e-4, rtol=0)


def test_outlying_subpart_passes_to_the_last_part_in_that_image(network):
    outlier = int(network.grouping.mean_overlap[:, 0].argmax())
    frames = MEAN_FRAMES.repeat(2, 1, 1, 1)
    frames[1, outlier, 1, 2] += 0.2
    labels = compute_labels(network, frames)
    assert labels[:, outlier].argmax(-1).tolist() == [0, 2]
    torch.testing.assert_close(labels.sum(-1), torch.ones(2, 16))


def test_last_part_lies_where_its_subparts_do(network):
    relations = compute_labels(network, MEAN_FRAMES[None])

    def count_top_pixels():
        hierarchy = faceparts.Hierarchy(
            torch.ones(1, 16),
            MEAN_POSITIONS[None],
            relations,
            MEAN_FRAMES[None],
            torch.ones(1, 16, 3),
        )
        return (
            network.decode_hierarchy(torch.zeros(1, 3, 64, 64), hierarchy).masks[0, -1, :14].sum()
        )

    assert count_top_pixels() > 200
    relations[0, :4] = torch.tensor([1.0, 0, 0])
    assert count_top_pixels() == 0


def test_foreground_network_bounds_the_parts_only_if_it_fits_the_training_masks():
    faces = torch.stack([face["image"] for face in support.build_custom_items()])
    masks = torch.stack([face["mask"] for face in support.build_custom_items()])
    foreground, everywhere = LearnedForeground(), torch.ones_like(masks)[:, None]

    foreground.fit(faces, masks)
    assert (foreground(faces, everywhere)[:, 0] - masks).abs().mean() < 0.1

    textures = torch.rand_like(faces)
    foreground.fit(textures, everywhere[:, 0])
    assert torch.equal(foreground(textures, everywhere), everywhere)
