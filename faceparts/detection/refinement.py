"""The cascade's last stage, which scores each box and regresses it onto its face."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from faceparts.detection.box_coding import apply_box_deltas, compute_sigmoid
from faceparts.detection.pretrained import convert_pixels
from faceparts.detection.pyramid import Pyramid
from faceparts.detection.suppression import select_maxima

_MIN_CANDIDATE_SCORE = 0.1  # a box that scores less is not refined again
_MAX_CONVERGED_DELTA = 0.08  # as a fraction of the box's height
_SMALL_FACE_HEIGHT = 32  # pixels at the finest level
_SMALL_FACE_PENALTY = 2.0  # subtracted from the logit per octave below _SMALL_FACE_HEIGHT
_BATCH_SIZE = 128
_MIRROR_SIGNS = np.array([1, -1, 1, 1, 1, -1], np.float32)  # of the outputs for a mirrored patch

ScoredBoxes = tuple[np.ndarray, np.ndarray]  # [N, 5] boxes, and their [N] scores


@dataclass(frozen=True)
class Refiner:
    """Runs the refinement network on one photo.

    Each method takes [N, 5] boxes, and returns new boxes and their scores.

    Attributes:
        checker: The refinement network.
        device: The device of `checker`.
        pyramid: The photo.
        roll_penalty: Subtracted from the logit at a roll of 90 degrees or more.
        logit_offset: Added to the logit. It calibrates the weights for the default `min_score`.
    """

    checker: nn.Module
    device: torch.device
    pyramid: Pyramid
    roll_penalty: float = 1.0
    logit_offset: float = 1.6

    def refine_boxes(self, boxes: np.ndarray) -> ScoredBoxes:
        """Runs the network once on each box."""
        return self._decode_outputs(boxes, self._run_network(boxes, average_with_mirror=False))

    def finalize_boxes(self, boxes: np.ndarray) -> ScoredBoxes:
        """Refines each box, and again if it moved far: its score was then for a misaligned patch."""
        outputs = self._run_network(boxes, average_with_mirror=True)
        refined, scores = self._decode_outputs(boxes, outputs)
        delta = np.abs(outputs[:, [1, 2, 4]]).max(1)  # of the centre and the log scale
        has_moved = (delta > _MAX_CONVERGED_DELTA) & (scores > _MIN_CANDIDATE_SCORE)
        if len(moved := refined[has_moved]):
            outputs = self._run_network(moved, average_with_mirror=True)
            refined[has_moved], scores[has_moved] = self._decode_outputs(moved, outputs)
        return refined, scores

    def verify_proposals(self, boxes: np.ndarray) -> ScoredBoxes:
        """Refines each box, drops the duplicates and the clear non-faces, and finalizes the rest."""
        boxes, scores = self.refine_boxes(boxes)
        return self.finalize_boxes(
            boxes[select_maxima(boxes, scores, _MIN_CANDIDATE_SCORE, 0.15, 1.3)]
        )

    def _run_network(self, boxes: np.ndarray, average_with_mirror: bool) -> np.ndarray:
        """Returns the network's [N, 6] outputs for [N, 5] boxes."""
        outputs = np.empty((len(boxes), len(_MIRROR_SIGNS)), np.float32)
        for start in range(0, len(boxes), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            pixels = self.pyramid.extract_patches(boxes[rows])
            if average_with_mirror:
                pixels = np.concatenate([pixels, pixels[:, :, ::-1]])
            batch = self.checker(convert_pixels(pixels, self.device)).cpu().numpy()
            if average_with_mirror:
                original, mirrored = np.split(batch, 2)
                batch = (original + _MIRROR_SIGNS * mirrored) / 2
            outputs[rows] = batch
        return outputs

    def _decode_outputs(self, boxes: np.ndarray, outputs: np.ndarray) -> ScoredBoxes:
        refined = apply_box_deltas(boxes, outputs[:, 1:])
        # Small and rolled faces have many more candidate boxes, and so more false positives.
        octaves_below = np.log2(_SMALL_FACE_HEIGHT * self.pyramid.min_factor / refined[:, 3])
        size_penalty = _SMALL_FACE_PENALTY * np.maximum(octaves_below, 0)
        roll_penalty = self.roll_penalty * (1 - np.maximum(np.cos(refined[:, 4]), 0))
        logits = outputs[:, 0] + self.logit_offset - size_penalty - roll_penalty
        return refined, compute_sigmoid(logits)
