"""The two stages of adaptation. Each returns a new network, in which the other's result is kept."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from faceparts.adaptation import class_fitting, examples, landmark_fitting
from faceparts.adaptation.sides import find_sided_classes
from faceparts.data.crops import FaceCropDataset
from faceparts.errors import UserError
from faceparts.methods.hpcapsule.extensions.adapted.network import AdaptedNetwork
from faceparts.methods.hpcapsule.extensions.adapted.settings import AdaptedSettings
from faceparts.methods.hpcapsule.extensions.dense.network import DenseNetwork

_SIZE_STEP = 16  # a crop's side must be a multiple of this
_MIN_RELATIVE_IOU = 0.5  # of an example, as a fraction of the examples' median

log = logging.getLogger(__name__)


def wrap_network(network: Any) -> AdaptedNetwork:
    """Returns a loaded network as the starting point of adaptation."""
    if isinstance(network, AdaptedNetwork):
        return network
    if not isinstance(network, DenseNetwork):
        raise UserError(
            "`adapt` starts from the shipped weights, a run of hpcapsule-dense or adapted weights, "
            "but --ckpt_path has no dense subparts. Train them with `faceparts fit --config "
            "hpcapsule-dense --init_ckpt RUN`."
        )
    wrapped = AdaptedNetwork(AdaptedSettings.from_dense_settings(network.settings))
    wrapped.base = network
    return wrapped


def _rebuild_network(source: AdaptedNetwork, **settings: Any) -> AdaptedNetwork:
    """Returns a network with other settings, whose students start from those of `source`."""
    network = AdaptedNetwork(replace(source.settings, **settings))
    network.base = source.base
    for name in ("parser", "locator"):
        if head := getattr(network, name):
            head.student.load_state_dict(
                (getattr(source, name) or source.base).student.state_dict()
            )
    return network.eval().requires_grad_(False)


def adapt_classes(
    source: AdaptedNetwork,
    crops: FaceCropDataset,
    rows: np.ndarray,
    crop_scale: float | None = None,
    step_count: int | None = None,
) -> AdaptedNetwork:
    """Returns a network that predicts the classes of the part masks of `rows`.

    Args:
        source: The starting network, which is not changed. Its own classes are dropped.
        crops: The data set, at the dense network's size.
        rows: The indices of the examples.
        crop_scale: See `--data.crop_scale`. With None, it is chosen to contain the classes.
        step_count: With None, it is chosen by the number of examples.
    """
    labelled, class_values = examples.load_class_examples(crops, rows)
    class_names = [crops.part_classes[value] for value in class_values]
    if omitted := [name for name in crops.part_classes.values() if name not in class_names]:
        log.warning(
            "No example has these classes near its face, so they are omitted: %s.",
            ", ".join(omitted),
        )
    colours, face_size = crops.class_numbering.colours, source.base.settings.image_size
    requested_size = face_size * (crop_scale or examples.choose_crop_scale(labelled.labels))
    size = _SIZE_STEP * round(requested_size / _SIZE_STEP)
    crop_scale = size / face_size
    examples.report_cut_classes(labelled.labels, crop_scale, class_names)
    network = _rebuild_network(
        source,
        image_size=size,
        class_values=class_values,
        class_names=class_names,
        class_colours=[colours.get(value, -1) for value in class_values],
    )
    network.locator = source.locator
    assert network.parser is not None
    sampler = class_fitting.build_sampler(source.base, labelled, size)
    schedule = class_fitting.choose_schedule(len(rows), crop_scale)
    schedule = schedule._replace(step_count=step_count or schedule.step_count)
    log.info("Part masks: %d, with %d classes.", len(rows), len(class_values))
    class_fitting.initialize_heads(
        network.parser, sampler, find_sided_classes(source.base, labelled)
    )
    iou = class_fitting.compute_example_iou(network.parser, labelled, size, crop_scale)
    for index in torch.where(iou < _MIN_RELATIVE_IOU * iou.nanquantile(0.5))[0].tolist():
        log.warning(
            "The part mask %s may not belong to %s: a first fit has an IoU of %.0f%% with it, and "
            "a median of %.0f%%. Check it, since it is still trained on.",
            crops.records[rows[index]].part_mask,
            crops.records[rows[index]].file,
            100 * iou[index],
            100 * iou.nanquantile(0.5),
        )
    class_fitting.train_parser(network.parser, sampler, schedule)
    return network


def adapt_landmarks(
    source: AdaptedNetwork, crops: FaceCropDataset, rows: np.ndarray, step_count: int | None = None
) -> AdaptedNetwork:
    """Returns a network that predicts the landmarks of `rows`. See `adapt_classes`."""
    labelled = examples.load_landmark_examples(crops, rows)
    example_count, landmark_count = labelled.is_present.shape
    if unseen := torch.where(~labelled.is_present.any(0))[0].tolist():
        log.warning(
            "No photo shows these landmarks, so they will always be empty: %s.",
            ", ".join(map(str, unseen)),
        )
    network = _rebuild_network(source, landmark_count=landmark_count)
    network.parser = source.parser
    assert network.locator is not None
    log.info("Faces with landmarks: %d, with %d points.", example_count, landmark_count)
    landmark_fitting.fit_locator(
        network.locator, source.base, labelled, step_count or landmark_fitting.STEP_COUNT
    )
    return network
