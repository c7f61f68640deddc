"""Finds the classes that lie on one side of the face, such as a left brow. Mirroring would mislabel them."""

import numpy as np
import torch
from torch import Tensor

from faceparts.adaptation.augmentation import extract_crops
from faceparts.adaptation.examples import CONTEXT_SCALE, Examples
from faceparts.methods.hpcapsule.extensions.dense.network import DenseNetwork
from faceparts.nn import affine

_MIN_SIDE_FRACTION = 0.1  # of a class's pixels on each side of the midline, if it has no side


@torch.no_grad()
def find_sided_classes(base: DenseNetwork, examples: Examples) -> Tensor:
    """Returns [M] whether each class is one-sided in most of the examples that show it.

    The midline passes between the eyes and through the nose and the mouth, so it follows a turned
    face. A class that occurs only where one of those parts is hidden counts as sided.
    """
    size, (example_count, class_count) = base.settings.image_size, examples.is_present.shape
    resolution = examples.labels.shape[-1]
    coordinates = CONTEXT_SCALE * affine.from_pixels(torch.arange(resolution), resolution)
    left_fractions = torch.full((example_count, class_count), torch.nan)
    for index, labels in enumerate(examples.labels):
        centroids = base.segment(extract_crops(examples.images[index, None], size)).centroids[0]
        knots = affine.from_pixels(torch.cat([centroids[:2].mean(0)[None], centroids[2:4]]), size)
        if knots.isfinite().all():
            midline = torch.from_numpy(np.interp(coordinates, knots[:, 1], knots[:, 0]))
            left_counts = labels[coordinates < midline[:, None]].bincount(minlength=1 + class_count)
            total_counts = labels.flatten().bincount(minlength=1 + class_count)
            left_fractions[index] = (left_counts / total_counts)[1:]
    smaller_fractions = torch.minimum(left_fractions, 1 - left_fractions).nanmedian(0).values
    return ~(smaller_fractions >= _MIN_SIDE_FRACTION)
