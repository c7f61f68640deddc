"""The losses of the three networks. Each network's negatives are mined from the previous one."""

import math
from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.detection import box_coding, network
from faceparts.detection.network import ANCHOR_HEIGHT, ORIENTATION_PATCH_SIZE, PATCH_SIZE, STRIDE
from faceparts.nn.precision import autocast_if_training
from tools.detector.texture import randomize_texture

Losses = dict[str, Tensor]

_ORIENTATION_POSITIVE_COUNT, _ORIENTATION_NEGATIVE_COUNT = 112, 112
_REFINEMENT_POSITIVE_COUNT, _REFINEMENT_NEGATIVE_COUNT = 52, 40
_MISORIENTED_COUNT, _REPLAY_COUNT = 6, 14  # further negatives of the refinement network
_ROLL_LABEL_SIGMA = 0.26  # radians


class Batch(NamedTuple):
    """Training scenes."""

    scenes: Tensor  # [B, 3, S, S] in [0, 1]
    true_boxes: Tensor  # [B, N, 5], padded with boxes of height 1 far outside the scene


class Candidates(NamedTuple):
    """Boxes in a batch's scenes."""

    scene_indices: Tensor  # [P]
    boxes: Tensor  # [P, 5]


def compute_proposal_losses(proposer: nn.Module, batch: Batch) -> tuple[Losses, Candidates]:
    """Computes the proposal network's classification and box regression losses.

    A cell is positive at the centre of a face near the anchor height, negative far from any such
    face, and otherwise ignored.

    Returns:
        The losses, and the most confident false proposals.
    """
    with autocast_if_training(proposer, batch.scenes):
        cells = proposer(batch.scenes)
    centres = network.decode_cell_boxes(torch.zeros_like(cells))[..., :2].flatten(1, 2)
    face, distance = _find_nearest_faces(centres, batch.true_boxes)
    octaves = (face[..., 3] / ANCHOR_HEIGHT).log2().abs()
    pixel_distance = distance * face[..., 3]
    is_near = (distance < 0.3) | (pixel_distance < STRIDE)
    is_positive = (pixel_distance < 0.75 * STRIDE) & (octaves < 0.75)
    is_negative = ~is_near | (octaves > 1.2)
    logits, predicted_deltas = cells[:, 0].flatten(1), cells[:, 1:].flatten(2).transpose(1, 2)
    errors = functional.binary_cross_entropy_with_logits(
        logits, is_positive.float(), reduction="none"
    )
    # Easy negatives are down-weighted.
    loss_weights = torch.where(is_positive, 1, is_negative * logits.detach().sigmoid())
    target_deltas = torch.cat(
        [(face[..., :2] - centres) / STRIDE, (face[..., 3:4] / ANCHOR_HEIGHT).log()], 2
    )
    is_regressed = is_near & (octaves < 1.2)
    box_errors = (predicted_deltas - target_deltas)[is_regressed].abs()
    box_loss = (box_errors @ torch.tensor([0.3, 0.3, 1.5])).sum()
    losses = {
        "proposal_class": (loss_weights * errors).sum() / is_positive.sum().clamp(min=1),
        "proposal_box": box_loss / is_regressed.sum().clamp(min=1),
    }
    boxes = network.decode_cell_boxes(cells.detach()).flatten(1, 2)
    scores = network.compute_peak_scores(cells.detach()).flatten(1)
    scores = scores * _is_false(boxes, batch.true_boxes)
    indices = scores.flatten().topk(_ORIENTATION_NEGATIVE_COUNT).indices
    return losses, Candidates(indices // boxes.shape[1], boxes.flatten(0, 1)[indices])


def compute_orientation_losses(
    orienter: nn.Module, batch: Batch, negatives: Candidates
) -> tuple[Losses, Candidates]:
    """Computes the orientation network's losses on unrotated patches.

    Returns:
        The losses, and the most confident of `negatives` after the network has moved them.
    """
    faces = _sample_faces(batch, _ORIENTATION_POSITIVE_COUNT, max_height=64, full_weight_height=26)
    jittered = _jitter_boxes(faces.boxes, [0.22, 0.22, 0, 0.35, 0])
    jittered[:, 4] = 0
    _enlarge_some_boxes(jittered, 0.4, 0.5)
    patches = _extract_patches(
        batch, [faces._replace(boxes=jittered), negatives], ORIENTATION_PATCH_SIZE
    )
    with autocast_if_training(orienter, patches):
        outputs = orienter(patches)
    is_face = torch.arange(len(patches)) < len(jittered)
    deltas = box_coding.encode_box_deltas(jittered, faces.boxes)
    roll_labels = (
        -((box_coding.compute_roll_distances(deltas[:, 4]) / _ROLL_LABEL_SIGMA) ** 2) / 2
    ).softmax(1)
    box_loss = (outputs[is_face, 1:4] - deltas[:, [0, 1, 3]]).abs().sum()
    roll_loss = functional.kl_div(outputs[is_face, 4:].log_softmax(1), roll_labels, reduction="sum")
    losses = {
        "orientation_class": functional.binary_cross_entropy_with_logits(
            outputs[:, 0], is_face.float()
        ),
        "orientation_box": box_loss / max(len(jittered), 1),
        "orientation_roll": 0.4 * roll_loss / max(len(jittered), 1),
    }
    outputs = outputs[~is_face].detach()
    boxes = box_coding.decode_oriented_boxes(negatives.boxes, outputs)
    is_false = _is_false(boxes[:, None], batch.true_boxes[negatives.scene_indices])[:, 0]
    indices = outputs[:, 0].argsort(descending=True)
    indices = indices[is_false[indices]][:_REFINEMENT_NEGATIVE_COUNT]
    return losses, Candidates(negatives.scene_indices[indices], boxes[indices])


def compute_refinement_losses(
    checker: nn.Module, batch: Batch, negatives: Candidates, replay_buffer: deque[Tensor]
) -> Losses:
    """Computes the refinement network's losses.

    Args:
        checker: The refinement network.
        batch: The scenes.
        negatives: Boxes that are on no face.
        replay_buffer: Patches that were misclassified as faces. It is sampled and extended.
    """
    # Larger faces are oversampled, since at inference most patches are downsampled.
    faces = _sample_faces(batch, _REFINEMENT_POSITIVE_COUNT, max_height=75, full_weight_height=42)
    jittered = _jitter_boxes(faces.boxes, [0.25, 0.25, 0, 0.4, 0.7])
    _enlarge_some_boxes(jittered, 0.2, 0.35)
    misoriented = jittered[:_MISORIENTED_COUNT].clone()
    misoriented[:, 4] = (
        faces.boxes[:_MISORIENTED_COUNT, 4]
        + math.pi
        + 1.65 * (2 * torch.rand(len(misoriented)) - 1)
    )
    groups = [
        faces._replace(boxes=jittered),
        negatives._replace(boxes=_jitter_boxes(negatives.boxes, [0.08, 0.08, 0, 0.2, 0.3])),
        Candidates(faces.scene_indices[:_MISORIENTED_COUNT], misoriented),
    ]
    patches = _extract_patches(batch, groups, PATCH_SIZE)
    if replay_buffer:
        indices = torch.randint(len(replay_buffer), (_REPLAY_COUNT,)).tolist()
        patches = torch.cat([patches, torch.stack([replay_buffer[i] for i in indices]).flip(3)])
    with autocast_if_training(checker, patches):
        outputs = checker(patches.contiguous(memory_format=torch.channels_last))
    logits, is_face = outputs[:, 0], torch.arange(len(patches)) < len(jittered)
    mined = slice(len(jittered), len(jittered) + len(negatives.boxes))
    replay_buffer.extend(patch.clone() for patch in patches[mined][logits[mined] > -1.5])
    box_errors = (outputs[is_face, 1:] - box_coding.encode_box_deltas(jittered, faces.boxes)).abs()
    box_loss = (box_errors @ torch.tensor([1, 1, 0.5, 1, 0.5])).sum()
    return {
        "refinement_class": functional.binary_cross_entropy_with_logits(logits, is_face.float()),
        "refinement_box": 1.2 * box_loss / max(len(jittered), 1),
    }


def _find_nearest_faces(points: Tensor, true_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the [B, P, 5] nearest box to [B, P, 2] points, and its distance in box heights."""
    distance, index = (torch.cdist(points, true_boxes[..., :2]) / true_boxes[:, None, :, 3]).min(2)
    return true_boxes.gather(1, index[..., None].expand(-1, -1, 5)), distance


def _is_false(boxes: Tensor, true_boxes: Tensor) -> Tensor:
    """Returns [B, P] booleans: whether each box is on no face, or only on a small part of one."""
    face, distance = _find_nearest_faces(boxes[..., :2], true_boxes)
    return (distance > 0.5) | (boxes[..., 3] < 0.42 * face[..., 3])


def _sample_faces(batch: Batch, count: int, max_height: int, full_weight_height: int) -> Candidates:
    """Samples faces with replacement. Those lower than `full_weight_height` are less likely."""
    boxes = batch.true_boxes.flatten(0, 1)
    weights = (boxes[:, 3].clamp(max=full_weight_height) - 12).relu() * (boxes[:, 3] < max_height)
    indices = torch.multinomial(weights + 1e-9, count, replacement=True)
    indices = indices[weights[indices] > 0]
    return Candidates(indices // batch.true_boxes.shape[1], boxes[indices])


def _jitter_boxes(boxes: Tensor, max_deltas: list[float]) -> Tensor:
    deltas = (2 * torch.rand(len(boxes), 5) - 1) * torch.rand(len(boxes), 1).sqrt()
    return box_coding.apply_box_deltas(boxes, deltas * torch.tensor(max_deltas))


def _enlarge_some_boxes(boxes: Tensor, probability: float, max_log_scale: float) -> None:
    """Enlarges boxes in place, as the proposal network does on real heads with hair and shoulders."""
    is_enlarged = torch.rand(len(boxes), 1) < probability
    boxes[:, 2:4] *= (max_log_scale * torch.rand(len(boxes), 1) * is_enlarged).exp()


def _extract_patches(batch: Batch, groups: list[Candidates], patch_size: int) -> Tensor:
    """Returns the augmented [N, 3, S, S] patches of all the groups' boxes, in order."""
    scene_indices, boxes = (torch.cat(column) for column in zip(*groups, strict=True))
    patches = torch.empty(len(boxes), 3, patch_size, patch_size, memory_format=torch.channels_last)
    for index in scene_indices.unique().tolist():
        in_scene = scene_indices == index
        patches[in_scene] = network.sample_patches(
            batch.scenes[index, None], boxes[None, in_scene], patch_size
        )
    return randomize_texture(patches)
