"""Estimates whether a crop shows a face.

It uses the legacy networks, which take fewer objects for faces in a small crop than the detector's.
"""

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.detection import network
from faceparts.detection.box_coding import apply_box_deltas
from faceparts.detection.legacy_networks import ANCHOR_HEIGHT, load_networks

_CROP_SEARCH_SIZE = 64  # `score_crops` resizes its input to this side


@torch.no_grad()
def score_crops(images: Tensor) -> Tensor:
    """Estimates the probability that each crop shows a face at least a quarter of its height.

    Only the best proposal of each crop is refined. All shapes are therefore static, and the
    host never waits for the device.

    Args:
        images: [B, 1 or 3, H, W] float32 crops in [0, 1], on any device.

    Returns:
        [B] scores in [0, 1].
    """
    networks = load_networks(images.device)
    images = functional.interpolate(images, _CROP_SEARCH_SIZE, mode="bilinear", antialias=True)
    images = images.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
    level_boxes, level_logits = [], []
    for factor in (1, 2):
        cells = networks.proposer(functional.avg_pool2d(images, factor).sqrt())
        level_boxes.append(network.decode_cell_boxes(cells, factor, ANCHOR_HEIGHT).flatten(1, 2))
        level_logits.append(cells[:, 0].flatten(1))
    best_index = torch.cat(level_logits, 1).argmax(1)
    boxes = torch.cat(level_boxes, 1).take_along_dim(best_index[:, None, None], 1)[:, 0]
    for _ in range(2):  # the second pass scores the patch that the first has aligned
        patches = network.sample_patches(images, boxes[:, None], network.PATCH_SIZE)
        outputs: Tensor = networks.checker(patches)
        boxes = apply_box_deltas(boxes, outputs[:, 1:])
    return outputs[:, 0].sigmoid()
