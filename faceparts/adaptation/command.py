"""`faceparts.adapt`: from labelled photos and starting weights to an adapted checkpoint."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from faceparts.adaptation import examples, stages
from faceparts.data.faces import FacesDataModule
from faceparts.data.provenance import describe_training_set
from faceparts.detection.framing import CropMode
from faceparts.errors import UserError, require_range
from faceparts.inference.model import Model
from faceparts.io.checkpoints import KEY, Checkpoint, write_checkpoint
from faceparts.methods import provenance
from faceparts.methods.hpcapsule.extensions.adapted.module import AdaptedHPCapsule
from faceparts.methods.hpcapsule.extensions.adapted.network import AdaptedNetwork
from faceparts.training import checkpoints


def adapt(
    root: str | PathLike[str],
    out: str | PathLike[str],
    *,
    source: str | PathLike[str] | None = None,
    dataset: str = "folder",
    subset: str | None = None,
    layout: str | None = None,
    crop: CropMode = "auto",
    crop_scale: float | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> Model:
    """Fine-tunes the dense subparts on a few photos with part masks, landmarks or both.

    Every labelled photo is used, unless the data put it in the val or test split.

    Args:
        root: The data set's directory.
        out: The checkpoint to write. It must not exist.
        source: The starting weights: a run of hpcapsule-dense, its checkpoint, or adapted weights.
            The default is the shipped weights.
        dataset: As `--data.dataset`.
        subset: As `--data.subset`.
        layout: As `--data.layout`.
        crop: As `--data.crop`.
        crop_scale: The side of the region in which classes are predicted, from 1 to 2 times that of
            the face's crop. The default is 1, or 1.5 if a class extends beyond that crop.
        steps: The optimizer steps for the classes, and those for the landmarks. The default is 100
            to 200, by the number of photos.
        seed: Seeds the augmentation.

    Returns:
        The adapted model, as `faceparts.load(out)` returns it.
    """
    output_path = Path(out).expanduser()
    _require_new_checkpoint_path(output_path)
    require_range("--seed_everything", seed, 0, 2**32 - 1)
    if steps is not None:
        require_range("--steps", steps, 1, 10**6)
    if crop_scale is not None:
        require_range("--data.crop_scale", crop_scale, 1, examples.CONTEXT_SCALE)
    checkpoint = checkpoints.read_checkpoint(checkpoints.locate_checkpoint(source or "shipped"))
    network = stages.wrap_network(checkpoints.load_network(checkpoint))
    data = FacesDataModule(
        dataset=dataset,
        root=str(root),
        subset=subset,
        layout=layout,
        crop=crop,
        image_size=network.base.settings.image_size,
        test_share=1.0,  # which `test` inherits: adapted weights need no faces to fit a probe on
    )
    data.logs_summary = False
    mask_rows, landmark_rows = examples.select_rows(data.crops)
    if crop_scale is not None and not len(mask_rows):
        raise UserError("--data.crop_scale applies to part masks, but the photos have none.")
    output_path.parent.mkdir(parents=True, exist_ok=True)  # so that it fails before training
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if len(mask_rows):
            network = stages.adapt_classes(network, data.crops, mask_rows, crop_scale, steps)
        if len(landmark_rows):
            network = stages.adapt_landmarks(network, data.crops, landmark_rows, steps)
    trained_on = describe_training_set(
        data.crops, data.settings, np.union1d(mask_rows, landmark_rows)
    )
    data_record = data.describe_provenance() | {"trained_on": [trained_on]}
    write_checkpoint(_build_checkpoint(network, checkpoint[KEY], data_record, seed), output_path)
    return Model(output_path)


def _require_new_checkpoint_path(path: Path) -> None:
    if path.exists():
        raise UserError(
            f"--out {path} exists. Remove it, or name a new file, such as adapted.ckpt."
        )
    if path.suffix.lower() == ".onnx":
        raise UserError(
            f"--out is {path}, but `adapt` writes a checkpoint. Name it NAME.ckpt, and convert that "
            "with `faceparts export`."
        )


def _build_checkpoint(
    network: AdaptedNetwork, source_record: dict[str, Any], data_record: dict[str, Any], seed: int
) -> Checkpoint:
    """Records the training data of `network` and of its source, for the leak guard of `test`."""
    size = network.settings.image_size
    framing = {"image_size": size, "crop_scale": size / network.base.settings.image_size}
    module = AdaptedHPCapsule(**asdict(network.settings))
    module.network = network
    module.provenance = provenance.merge_training_sets(
        data_record | {"data": data_record["data"] | framing}, source_record
    )
    checkpoint: Checkpoint = {"state_dict": module.state_dict()}
    module.on_save_checkpoint(checkpoint)
    # The module has no trainer, so it counted no step, and a checkpoint with none is refused.
    checkpoint[KEY] |= {"seed": seed, "steps": source_record["steps"]}
    return checkpoint
