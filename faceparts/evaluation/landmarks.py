"""The callback that scores a method's parts: every metric in a test, `val/nme` in validation."""

from typing import Any

import torch
from lightning import LightningModule, Trainer

from faceparts.evaluation import probes
from faceparts.evaluation.linear_probe import get_probe_positions
from faceparts.evaluation.part_scores import PartScorer
from faceparts.evaluation.scores import Columns, Evaluation, Scores
from faceparts.types import Faces, Parts, compute_centroids, convert_to_floats, get_landmark_counts


def is_cross_validated(trainer: Trainer) -> bool:
    """Returns whether the running test cross-validates its probes.

    A user's single test loader requires it, since there are no other faces to fit on.
    """
    has_single_loader = len(trainer.num_test_batches) == 1
    return getattr(trainer.datamodule, "cross_validated", has_single_loader)  # type: ignore[attr-defined]


def _get_class_values(module: LightningModule) -> list[int] | None:
    """Returns the class number of each part, if the module or its network declares `class_values`."""
    for owner in (module, getattr(module, "network", None)):
        values = getattr(owner, "class_values", None)
        if values is not None and len(values):
            return [int(value) for value in values]
    return None


class LandmarkEvaluation(Evaluation):
    """Scores a module whose `forward` returns Parts, and whose `test_step` returns their fields.

    `val/nme` is `nme_points` on a few hundred faces, or `nme_l_5` where that is unavailable.
    It is only logged: it selects no checkpoint.
    """

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validation_batches: list[Columns] = []

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        # Runs in this hook because WeightAveraging restores the unaveraged weights before this
        # callback's on_validation_epoch_end.
        datamodule = trainer.datamodule  # type: ignore[attr-defined]
        if batch_idx == dataloader_idx == 0 and hasattr(
            datamodule, "build_labelled_validation_loaders"
        ):
            for loader_index, loader in enumerate(datamodule.build_labelled_validation_loaders()):
                for labelled_batch in loader:
                    self._add_validation_batch(
                        pl_module, convert_to_floats(labelled_batch), is_scored=loader_index > 0
                    )
        if get_landmark_counts(batch := convert_to_floats(batch)):  # from a user's own loader
            self._add_validation_batch(pl_module, batch, is_scored=True)

    def _add_validation_batch(self, module: LightningModule, batch: Any, is_scored: bool) -> None:
        parts, face_count = module(batch["image"].to(module.device)), len(batch["image"])
        offset = sum(len(columns["is_scored"]) for columns in self._validation_batches)
        landmark_key = f"landmarks_{get_landmark_counts(batch)[0]}"
        self._validation_batches.append(
            {
                "positions": get_probe_positions(parts).float().cpu(),
                "centroids": compute_centroids(parts.maps).float().cpu(),
                landmark_key: batch[landmark_key].cpu(),
                "crop_side": torch.full((face_count,), float(batch["image"].shape[-1])),
                "person": batch.get("person", offset + torch.arange(face_count)).cpu(),
                "is_scored": torch.full((face_count,), is_scored),
            }
        )

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not (batches := self._validation_batches):
            return
        cross_validate = getattr(trainer.datamodule, "cross_validated", True)  # type: ignore[attr-defined]
        columns = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
        landmark_count = get_landmark_counts(columns)[0]
        for features in (columns["positions"], columns["centroids"]):
            error = probes.compute_landmark_error(
                probes.predict_with_linear_probe, features, columns, landmark_count, cross_validate
            )
            if error is not None:
                pl_module.log("val/nme", error, prog_bar=True, add_dataloader_idx=False)
                return

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        datamodule = trainer.datamodule  # type: ignore[attr-defined]
        mean_mask = (
            datamodule.compute_mean_foreground()
            if hasattr(datamodule, "compute_mean_foreground")
            else None
        )
        self._scorer = PartScorer(
            mean_mask,
            is_cross_validated(trainer),
            getattr(datamodule, "part_classes", None),
            _get_class_values(pl_module),
        )

    def add_batch(self, batch: Faces, outputs: Columns, is_scored: bool) -> None:
        self._scorer.add_batch(batch, Parts(**outputs), is_scored)

    def compute_scores(self, device: torch.device) -> Scores:
        return self._scorer.compute_scores()
