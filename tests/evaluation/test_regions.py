import numpy as np
import torch
from skimage.draw import polygon2mask

from faceparts.evaluation import regions
from tests import support


def test_nose_region_is_the_convex_hull_of_its_landmarks():
    landmarks = torch.rand(1, 68, 2) * 31
    landmarks[0, 27:36] = torch.tensor([16.0, 14])
    landmarks[0, [27, 31, 35]] = torch.tensor([[16.2, 3.3], [9.1, 20.4], [24.3, 21.6]])
    expected = polygon2mask((32, 32), landmarks[0, [27, 31, 35]].flip(1).numpy())
    assert np.array_equal(regions.rasterize_regions(landmarks, 32)[0, 2], expected)


def test_missing_or_degenerate_landmarks_give_empty_masks():
    landmarks = torch.stack([torch.full((68, 2), torch.nan), torch.full((68, 2), 3.5)])
    assert not regions.rasterize_regions(landmarks, 8).any()


def test_assignment_is_one_to_one_and_shared_by_all_faces():
    landmarks = torch.from_numpy(support.render_portrait().landmarks)[None].repeat(2, 1, 1)
    masks = regions.rasterize_regions(landmarks, 128)

    def compute_part_iou(part_masks):
        return regions.compute_matched_iou(regions.compute_pairwise_iou(part_masks, masks))

    assert compute_part_iou(masks[:, [3, 1, 0, 2]]) == 100
    assert compute_part_iou(masks[:, :2]) == 50
    assert compute_part_iou(torch.stack([masks[0], masks[1, [1, 0, 2, 3]]])) == 75  # swapped eyes
    both_eyes = (masks[:, 0] | masks[:, 1])[:, None]
    assert 60 < compute_part_iou(torch.cat([both_eyes, masks[:, 2:]], 1)) < 68
