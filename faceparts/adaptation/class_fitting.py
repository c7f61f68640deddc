"""Trains a `ClassParser`: linear heads on the frozen student, then fine-tuning of all its weights."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.adaptation import linear_heads
from faceparts.adaptation.augmentation import extract_class_crops, sample_class_batch
from faceparts.adaptation.examples import Examples
from faceparts.adaptation.fine_tuning import BATCH_SIZE, fine_tune
from faceparts.adaptation.sides import find_sided_classes
from faceparts.methods.hpcapsule.extensions.adapted.heads import ClassParser, compute_sides
from faceparts.methods.hpcapsule.extensions.dense.network import DenseNetwork
from faceparts.methods.hpcapsule.extensions.dense.student import CLUSTER_COUNTS
from faceparts.nn.precision import autocast_if_supported

# Returns that many augmented [B, 3, S, S] crops, and their [B, S, S] class indices.
BatchSampler = Callable[[int], tuple[Tensor, Tensor]]

MAX_STEP_COUNT, MAX_LEARNING_RATE = 200, 3e-3
_FULL_SCHEDULE_EXAMPLE_COUNT, _SCHEDULE_EXPONENT = 10, 0.3
LINEAR_FIT_CROP_COUNT = 24
# The weights of the two linear fits in the initial logits. The second predicts fractions.
_FEATURE_HEAD_WEIGHT, _CLUSTER_HEAD_WEIGHT = 0.5, 4.0
_PART_COVARIANCE = 10.0  # of the weights of one part's subparts, over a subpart's own variance


class Schedule(NamedTuple):
    """The settings of fine-tuning.

    Attributes:
        step_count: The number of optimizer steps.
        learning_rate: The peak learning rate.
        update_fraction: The fraction of the weights' total change that is kept, as in WiSE-FT
            (Wortsman et al., 2022).
    """

    step_count: int
    learning_rate: float
    update_fraction: float = 1.0


def choose_schedule(example_count: int, crop_scale: float) -> Schedule:
    """Shrinks every setting with fewer examples, which overfit. A wider crop gets no more CPU time."""
    fraction = min(example_count / _FULL_SCHEDULE_EXAMPLE_COUNT, 1) ** _SCHEDULE_EXPONENT
    step_count = round(MAX_STEP_COUNT * min(fraction, crop_scale**-2))
    return Schedule(step_count, MAX_LEARNING_RATE * fraction, fraction)


def build_sampler(base: DenseNetwork, examples: Examples, size: int) -> BatchSampler:
    """Returns a sampler of crops of `size` pixels, in which faces have the scale that `base` takes."""
    crop_scale, mirror = (
        size / base.settings.image_size,
        not find_sided_classes(base, examples).any(),
    )
    return partial(sample_class_batch, examples, size=size, crop_scale=crop_scale, mirror=mirror)


@torch.no_grad()
def initialize_heads(parser: ClassParser, sample_batch: BatchSampler, has_side: Tensor) -> None:
    """Fits the heads on the frozen student's features, given [M] which classes have a side."""
    images, labels = sample_batch(LINEAR_FIT_CROP_COUNT)
    features = torch.cat([parser.extract_features(batch) for batch in images.split(BATCH_SIZE)])
    features = torch.cat([features, compute_sides(features)], 3)
    samples, targets = linear_heads.sample_pixels(features.movedim(3, 1), labels)
    inputs, sides = samples[:, :-1], samples[:, -1:]
    linear_heads.fit_logistic_regression(parser.feature_head, inputs, targets)
    parser.feature_head.weight.mul_(_FEATURE_HEAD_WEIGHT)
    parser.feature_head.bias.mul_(_FEATURE_HEAD_WEIGHT)

    # A subpart that no example shows, such as teeth, takes the class of the rest of its part.
    is_same_part = torch.block_diag(*(torch.ones(count, count) for count in CLUSTER_COUNTS))
    covariance = torch.eye(len(is_same_part)) + _PART_COVARIANCE * is_same_part
    clusters = parser.assign_clusters(inputs)
    one_hot = _CLUSTER_HEAD_WEIGHT * functional.one_hot(targets, 1 + len(has_side)).float()
    symmetric_weights = linear_heads.solve_ridge_regression(clusters, one_hot, covariance)
    shared_weights, side_weights = linear_heads.solve_ridge_regression(
        torch.cat([clusters, sides * clusters], 1),
        one_hot,
        torch.block_diag(covariance, torch.eye(len(covariance))),
    ).chunk(2)
    has_side = functional.pad(has_side, (1, 0))  # for the background
    parser.cluster_head.weight.copy_(torch.where(has_side, shared_weights, symmetric_weights).T)
    parser.side_head.weight.copy_((has_side * side_weights).T)


@torch.no_grad()
def compute_example_iou(
    parser: ClassParser, examples: Examples, size: int, crop_scale: float
) -> Tensor:
    """Returns [N] how well `parser` fits each example: the mean IoU of the classes that it shows."""
    scores = []
    for index in range(len(examples.images)):
        image, labels = extract_class_crops(examples, index, size, crop_scale)
        classes = torch.where(examples.is_present[index])[0][:, None, None] + 1
        predicted, expected = parser(image).max(1).indices == classes, labels == classes
        scores.append(
            ((predicted & expected).sum((1, 2)) / (predicted | expected).sum((1, 2))).nanmean()
        )
    return torch.stack(scores)


def train_parser(parser: ClassParser, sample_batch: BatchSampler, schedule: Schedule) -> None:
    """Trains all the weights of `parser` on the sum of the cross-entropy and the Dice loss."""

    def compute_loss() -> Tensor:
        images, labels = sample_batch(BATCH_SIZE)
        with autocast_if_supported(images):
            logits = parser(images)
        log_probabilities = logits.log_softmax(1)
        dice_loss = _compute_dice_loss(log_probabilities.exp(), labels)
        return functional.nll_loss(log_probabilities, labels) + dice_loss

    initial_weights = [weight.detach().clone() for weight in parser.parameters()]
    fine_tune(parser, compute_loss, schedule.step_count, schedule.learning_rate, "Fitting classes")
    for weight, initial_weight in zip(parser.parameters(), initial_weights, strict=True):
        weight.lerp_(initial_weight, 1 - schedule.update_fraction)


def _compute_dice_loss(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Averages over the classes without the background, so that a thin class counts as much as skin."""
    one_hot = torch.zeros_like(probabilities).scatter_(1, labels[:, None], 1)
    intersections = (probabilities * one_hot).sum((0, 2, 3))
    totals = probabilities.sum((0, 2, 3)) + one_hot.sum((0, 2, 3))
    return 1 - ((2 * intersections + 1) / (totals + 1))[1:].mean()
