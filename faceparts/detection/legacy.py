"""The earlier detector of upright faces, which reproduces stored runs' data.

A photo without a detection is skipped, so another detector can change a run's images and split.
"""

import math

import numpy as np
import torch
from PIL import Image

from faceparts.detection import detector, network
from faceparts.detection.detector import Detection
from faceparts.detection.legacy_networks import ANCHOR_HEIGHT, load_networks
from faceparts.detection.pretrained import convert_pixels
from faceparts.detection.pyramid import Pyramid
from faceparts.detection.refinement import Refiner
from faceparts.detection.suppression import select_maxima
from faceparts.nn.precision import has_fast_bf16

_CPU = torch.device("cpu")
_MIN_PROPOSAL_SCORE = 0.25
_MIN_BF16_PIXELS = 100_000


def find_faces(photo: Image.Image) -> list[Detection]:
    """Detects faces on the CPU. Their roll is 0, since this detector rotated no crop."""
    networks, pyramid = load_networks(_CPU), Pyramid(photo)
    if not pyramid.levels:
        return []
    with detector.use_float32_inference(_CPU):
        level_boxes, level_scores = [], []
        for factor, level in pyramid.levels.items():
            use_bf16 = math.prod(level.size) > _MIN_BF16_PIXELS and has_fast_bf16(_CPU)
            pixels = convert_pixels(np.array(level)[None], _CPU)
            with torch.autocast("cpu", torch.bfloat16, enabled=use_bf16):
                cells = networks.proposer(
                    (pixels.bfloat16() if use_bf16 else pixels).sqrt()
                ).float()
            level_boxes.append(network.decode_cell_boxes(cells, factor, ANCHOR_HEIGHT).view(-1, 5))
            level_scores.append(network.compute_peak_scores(cells).flatten())
        boxes, scores = torch.cat(level_boxes).numpy(), torch.cat(level_scores).numpy()
        boxes = boxes[select_maxima(boxes, scores, _MIN_PROPOSAL_SCORE, 0.15, 1.3)]
        refiner = Refiner(networks.checker, _CPU, pyramid, roll_penalty=0, logit_offset=0)
        boxes, scores = refiner.verify_proposals(boxes)
    faces = detector.create_detections(boxes, scores, detector.DEFAULT_MIN_SCORE, photo.size)
    return [face._replace(roll=0.0) for face in faces]
