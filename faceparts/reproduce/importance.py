"""HP-Capsule's Fig. 8: each part's importance for recognition (Sec. 4.5)."""

import logging

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts import draw
from faceparts.evaluation.recognition import MIN_PERSON_COUNT
from faceparts.reproduce.figure import Figure, FigureContext, create_plot, filter_rows
from faceparts.reproduce.model_internals import is_hpcapsule

_MAX_IMAGE_COUNT = 2000
_SEGMENTED_IMAGE_COUNT = 256
_STEP_COUNT = 150
_L1_WEIGHT = 0.5  # of the penalty on the mean subpart weight

log = logging.getLogger(__name__)


def _get_held_out_mask(image_count: int) -> Tensor:
    return torch.arange(image_count) % 4 == 0


def fit_subpart_weights(capsules: Tensor, person: Tensor) -> tuple[Tensor, float]:
    """Fits the identity classifier y = Linear(w_k capsule_k), with w >= 0 and an L1 penalty on w.

    Args:
        capsules: [N, K, D].
        person: [N] identities.

    Returns:
        The [K] weights w, and the accuracy in percent on every fourth image, which is held out.
    """
    capsules = (capsules - capsules.mean(0)) / (capsules.std(0) + 1e-6)
    person, is_held_out = person.unique(return_inverse=True)[1], _get_held_out_mask(len(person))
    weights = nn.Parameter(torch.full((capsules.shape[1], 1), 0.5))
    classifier = nn.Parameter(torch.zeros(capsules[0].numel(), int(person.max()) + 1))
    # Without weight decay the classifier could grow as w shrinks, which cancels the penalty.
    optimizer = torch.optim.Adam(
        [{"params": [weights], "weight_decay": 0}, {"params": [classifier], "weight_decay": 3e-3}],
        lr=0.02,
    )
    for _ in range(_STEP_COUNT):
        logits = (capsules[~is_held_out] * weights).flatten(1) @ classifier
        loss = functional.cross_entropy(logits, person[~is_held_out]) + _L1_WEIGHT * weights.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        weights.data.clamp_(min=0)
    predicted = ((capsules[is_held_out] * weights).flatten(1) @ classifier).argmax(1)
    return weights.detach()[:, 0], 100 * float((predicted == person[is_held_out]).float().mean())


def _find_eye_parts(labels: Tensor, landmarks: Tensor, part_count: int) -> Tensor:
    """Returns [M]: whether each part is the most frequent label at one of the eye landmarks."""
    eyes = landmarks[:, :2].nan_to_num().round().long().clamp(0, labels.shape[1] - 1)
    x, y = eyes.permute(2, 1, 0)
    eye_labels = labels[torch.arange(len(labels)), y, x].mode(1).values
    return torch.isin(torch.arange(1, part_count + 1), eye_labels)


@filter_rows(is_hpcapsule)
def draw_importance(context: FigureContext) -> Figure | None:
    row_name, faces = context.last_row_name, context.sample_faces(_MAX_IMAGE_COUNT)
    network, images, person = context.load_network(row_name), faces["image"], faces["person"]
    is_held_out = _get_held_out_mask(len(person))
    if torch.isin(person[is_held_out].unique(), person[~is_held_out]).sum() < MIN_PERSON_COUNT:
        log.info(
            "Skipped the figure importance: it needs several images each of %d scored people.",
            MIN_PERSON_COUNT,
        )
        return None
    hierarchy = network.parse(images)
    capsules = [hierarchy.presence[..., None], hierarchy.poses.flatten(2), hierarchy.colours]
    weights, accuracy = fit_subpart_weights(torch.cat(capsules, -1), person)
    relations = hierarchy.relations.mean(0)
    part_weights = weights @ relations / (relations.sum(0) + 1e-6)
    part_count = len(part_weights)
    labels = network.segment(images[:_SEGMENTED_IMAGE_COUNT]).labels

    values = context.table.values
    values[row_name, "recognition"] = [accuracy]
    values[row_name, "recognition_chance"] = [100 / len(person.unique())]
    if "landmarks_5" in faces:  # used only to identify the parts that contain the eyes
        is_eye = _find_eye_parts(labels, faces["landmarks_5"][: len(labels)], part_count)
        if is_eye.any() and not is_eye.all():
            values[row_name, "eye_parts"] = [float(part_weights[is_eye].mean())]
            values[row_name, "best_other_part"] = [float(part_weights[~is_eye].max())]

    plot, (bar_axes, image_axes) = create_plot(2)
    colours = [[value / 255 for value in colour] for colour in draw.PALETTE[1 : part_count + 1]]
    part_names = [f"part {index + 1}" for index in range(part_count)]
    bar_axes.bar(part_names, part_weights.tolist(), color=colours)
    bar_axes.set_ylabel("Mean weight of its subparts")
    image_axes.imshow(draw.to_pil_image(draw.overlay(images[:1], labels[:1])[0]))
    image_axes.set_axis_off()
    caption = "Each part's importance for recognition, for the first seed (Fig. 8)."
    return Figure("importance", caption, plot)
