"""Compares the frontal view that is synthesized from a turned face with the true frontal views."""

import torch
from torch import Tensor

from faceparts.evaluation.recognition import MIN_PERSON_COUNT
from faceparts.evaluation.scores import Scores
from faceparts.geometry import round_to_view

MIN_TURNED_YAW = 30  # degrees, after rounding to a view


def crop_centre(images: Tensor) -> Tensor:
    """Drops a border of one fifth: it is mostly background, which the input cannot predict."""
    centre = slice(images.shape[-1] // 5, -(images.shape[-1] // 5))
    return images[..., centre, centre]


def score_frontalization(
    outputs: Tensor,
    inputs: Tensor,
    input_person: Tensor,
    input_yaw: Tensor,
    frontal_images: Tensor,
    frontal_person: Tensor,
) -> Scores:
    """Computes `frontal_error_by_yaw` and `frontal_rank1_by_yaw`, with their controls.

    The error is the mean absolute difference, in grey levels, from the person's nearest frontal
    image, since they may have several expressions. Rank-1 is the percentage of the outputs for
    which no other person's frontal image is as near. The controls put the input, or the mean of the
    other people's frontal images, in place of the output.

    Args:
        outputs: [N, C, S, S] synthesized frontal views, from 0 to 1.
        inputs: The images that they were synthesized from.
        input_person: [N] identities, each of which is in `frontal_person`.
        input_yaw: [N] degrees.
        frontal_images: [F, C, S, S] true frontal views.
        frontal_person: [F] their identities.
    """
    if len(frontal_person.unique()) < MIN_PERSON_COUNT or not len(inputs):
        return Scores()
    is_own, views = input_person[:, None] == frontal_person, round_to_view(input_yaw)
    references = crop_centre(frontal_images).flatten(1)

    def average_by_yaw(values: Tensor) -> dict[str, float]:
        return {f"{view:g}": float(values[views == view].mean()) for view in views.unique()}

    def compute_metrics(pixels: Tensor) -> dict[str, dict[str, float]]:
        errors = 255 * torch.cdist(pixels, references, p=1) / references.shape[1]
        own, other = (errors.masked_fill(mask, torch.inf).amin(1) for mask in (~is_own, is_own))
        return {
            "frontal_error_by_yaw": average_by_yaw(own),
            "frontal_rank1_by_yaw": average_by_yaw(100.0 * (own < other)),
        }

    mean_faces = (~is_own / (~is_own).sum(1, keepdim=True)).to(references) @ references
    controls = {
        "input_image": compute_metrics(crop_centre(inputs).flatten(1)),
        "mean_face": {"frontal_error_by_yaw": compute_metrics(mean_faces)["frontal_error_by_yaw"]},
    }
    return Scores(metrics=compute_metrics(crop_centre(outputs).flatten(1)), controls=controls)
