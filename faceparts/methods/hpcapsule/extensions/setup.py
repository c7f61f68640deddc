"""Prepares those of our additions that need the data or a download before training starts."""

from typing import TYPE_CHECKING

import torch
from lightning import Callback, Trainer

from faceparts.errors import UserError
from faceparts.methods.hpcapsule.extensions.feature_consistency import (
    BASIS_SAMPLE_SIZE,
    FeatureConsistencyLoss,
)
from faceparts.methods.hpcapsule.extensions.superseded import SUPERSEDED_GROUPINGS
from faceparts.nn.backbones import Backbone

if TYPE_CHECKING:
    from faceparts.methods.hpcapsule.module import HPCapsule


class ExtensionSetup(Callback):
    def setup(self, trainer: Trainer, pl_module: "HPCapsule", stage: str) -> None:  # type: ignore[override]
        for loss in pl_module.objective.extra_losses.values():
            if stage == "fit" and isinstance(loss, FeatureConsistencyLoss):
                batches = pl_module.sample_training_batches(BASIS_SAMPLE_SIZE)
                loss.prepare_backbone(torch.cat([batch["image"] for batch in batches]))
                pl_module.layers_changed()

    def on_fit_start(self, trainer: Trainer, pl_module: "HPCapsule") -> None:  # type: ignore[override]
        """By now any checkpoint has been loaded."""
        settings = pl_module.settings
        if settings.grouping in SUPERSEDED_GROUPINGS and not pl_module.is_trained:
            raise UserError(
                f"--model.grouping {settings.grouping} is only for runs that were stored with it. "
                "Train with --model.grouping votes."
            )
        if settings.pretrained and not (pl_module.is_trained or pl_module.network.is_warm_started):
            for layer in pl_module.network.encoder.modules():
                if isinstance(layer, Backbone):
                    layer.download()
