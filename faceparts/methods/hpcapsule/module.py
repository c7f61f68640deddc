"""Trains HP-Capsule: the autoencoder alone (Eq. 8), then together with the TPM (Eq. 13)."""

from typing import Any, Literal, Self

import torch
from lightning import Callback
from torch import Tensor

from faceparts import draw
from faceparts.errors import UserError
from faceparts.evaluation.hierarchy import HierarchyEvaluation
from faceparts.evaluation.previews import Preview
from faceparts.io.checkpoints import KEY, Checkpoint
from faceparts.methods.hpcapsule import drawing
from faceparts.methods.hpcapsule.build import build_network, build_objective
from faceparts.methods.hpcapsule.callbacks import PseudoLabelCallback
from faceparts.methods.hpcapsule.extensions.dense.checkpoints import extract_capsules
from faceparts.methods.hpcapsule.extensions.network import ExtendedCapsuleNetwork
from faceparts.methods.hpcapsule.extensions.setup import ExtensionSetup
from faceparts.methods.hpcapsule.schedule import EarlyStopHandler, TwoStageSchedule
from faceparts.methods.hpcapsule.settings import HPCapsuleSettings
from faceparts.methods.settings import collect_settings
from faceparts.methods.tasks import PartsModule
from faceparts.ops import Backend
from faceparts.types import Faces, Hierarchy

_DEAD_FRACTION = 0.01  # a subpart with less of the mean mixing weight counts as dead


class HPCapsule(PartsModule):
    """HP-Capsule, which finds a face's parts with no labels.

    The defaults are our recipe, configs/hpcapsule.yaml; configs/paper/hpcapsule.yaml is the paper's.
    Lengths are fractions of the image's side. Both configs mark each value as the paper's or ours.

    Args:
        image_size: The side of the crops, in pixels.
        subparts: The number of templates (the paper's K).
        parts: The number of parts (the paper's M).
        points: The number of keypoints, which are fitted to the subparts with no labels.
        encoder: scae (Sec. 4.1), anchored (ours), or a subclass of faceparts.SubpartEncoder.
        width: Channels of the encoder's first residual block. The second has twice as many.
        template_size: A template's side, in texels.
        template_scale: A template's side in the image, before its pose stretches it.
        first_radius: The radius of each visibility map at the start, as a fraction of half its side.
        vaf: The visibility activation: continuous is our reading of Eq. 4, printed follows it to the
            letter, and none is SCAE.
        threshold: The visibility below which a texel is hidden (Eq. 4's gamma).
        signed: Whether pixels run from -1 to 1 and are black off the face, so that Eq. 4's -1 is black.
        first_sigma: Eq. 5's standard deviation at the start.
        sigma: Eq. 5's standard deviation from halfway through training on.
        active: How many subparts an image should use (Eq. 6's tau).
        relations: What joins subparts to parts: tpm is Eq. 9, and kmeans uses the pseudo-labels.
        grouping: position, trajectory or maps (three readings of Eq. 10), votes or motion (ours), or
            a subclass of faceparts.PartGrouping.
        presence_weight: Weight of L_pres (Eq. 6), which keeps `active` subparts present.
        concentration_weight: Weight of L_cen (Eq. 7), which keeps templates compact.
        balance_weight: Weight of L_std (Eq. 7), which keeps templates alike in size.
        classification_weight: Weight of L_cls (Eq. 10), the TPM's loss against the pseudo-labels.
        silhouette_weight: Weight of L_silh (Eq. 11), which keeps a part's shape steady.
        silhouette_size: The side at which Eq. 11 compares the part maps, in pixels.
        relation_weight: Weight of L_rela (Eq. 12), which gives each subpart to one part.
        pixels: What Eq. 5 explains: the image itself (plain), or over its illumination (relative).
        flatten_light: Width of the blur that estimates that illumination. 0 takes the face's mean.
        detail_emphasis: How much more than plain skin a pixel of average detail counts in Eq. 5.
        recolour: Strength of the colour jitter on the encoder's input.
        decolour: The probability that the encoder's input is greyscale.
        occlude: The probability that it is partly erased.
        looks: The number of encoder passes in prediction. Each after the first sees the aligned face.
        trunk: A timm model's name, which replaces the residual blocks of either built-in encoder.
        keep_outlines: With votes, keep the starting weights' canonical part masks and keypoints.
            If those have none for this number of parts or points, they are fitted once.
        freeze_batch_norm: Whether the encoder's batch norms keep the starting weights' statistics.
        foreground: With votes, what bounds the face: the subparts, or the foreground network (outline).
        smoothing: With position, trajectory, maps or motion, the width of the blur on the part maps.
        decision_weight: Weight of the loss that pushes each presence to 0 or 1.
        likeness_weight: Weight of the loss that makes a template match all the pixels under it.
        consistency_weight: Above 0, training makes two encoder passes, and this weighs their distance.
        drift_weight: With two passes, weight of the loss that holds each subpart's mean position.
        feature_weight: Weight of the loss on a frozen backbone's features at each subpart.
        backbone: That backbone's timm name. It is downloaded only if feature_weight is above 0.
        pretrained: Whether to download the weights of `trunk` and `backbone`.
        optimiser: What updates the encoder's weight matrices. Adam updates everything else.
        learning_rate: The encoder's peak learning rate.
        template_learning_rate: The templates' peak learning rate. 0 freezes them.
        visibility_pace: The visibility maps' learning rate, as a multiple of the templates'.
        stage_two_share: Stage 2's fraction of the trainer's steps. The rest is the limit on stage 1.
        patience: Stage 1 ends once the validation loss has not improved for this many epochs.
        backend: What computes the template mixture. auto takes the fastest that is correct here.
    """

    method = "hpcapsule"
    replayable = True
    network: ExtendedCapsuleNetwork
    settings: HPCapsuleSettings

    def __init__(
        self,
        *,
        image_size: int = 64,
        subparts: int = 75,
        parts: int = 5,
        points: int = 10,
        encoder: str | type = "anchored",
        width: int = 24,
        template_size: int = 20,
        template_scale: float = 0.3,
        first_radius: float = 0.65,
        vaf: Literal["continuous", "printed", "none"] = "continuous",
        threshold: float = 0.5,
        signed: bool = False,
        first_sigma: float = 0.15,
        sigma: float = 0.06,
        active: float = 45,
        relations: Literal["tpm", "kmeans"] = "tpm",
        grouping: str | type = "votes",
        presence_weight: float = 0.0012,
        concentration_weight: float = 0.02,
        balance_weight: float = 0.005,
        classification_weight: float = 0.5,
        silhouette_weight: float = 0.1,
        silhouette_size: int = 16,
        relation_weight: float = 0.02,
        pixels: Literal["relative", "plain"] = "relative",
        flatten_light: float = 0.08,
        detail_emphasis: float = 1.0,
        recolour: float = 0.4,
        decolour: float = 0.15,
        occlude: float = 0.1,
        looks: int = 2,
        trunk: str | None = None,
        keep_outlines: bool = False,
        freeze_batch_norm: bool = False,
        foreground: Literal["subparts", "outline"] = "subparts",
        smoothing: float = 0.04,
        decision_weight: float = 0.25,
        likeness_weight: float = 20.0,
        consistency_weight: float = 0.0,
        drift_weight: float = 200.0,
        feature_weight: float = 0.0,
        backbone: str = "resnet18.a1_in1k",
        pretrained: bool = True,
        optimiser: Literal["adam", "muon"] = "muon",
        learning_rate: float = 0.008,
        template_learning_rate: float = 0.03,
        visibility_pace: float = 0.1,
        stage_two_share: float = 0.25,
        patience: int = 4,
        backend: Backend = "auto",
    ) -> None:
        settings = collect_settings(HPCapsuleSettings, locals())
        super().__init__(build_network(settings, encoder, grouping))
        self.objective = build_objective(settings)
        self.schedule = TwoStageSchedule(
            settings.stage_two_share, settings.patience, settings.first_sigma, settings.sigma
        )

    def parse(self, images: Tensor) -> Hierarchy:
        """Returns the subparts of [B, 3, S, S] face crops, and the part that each belongs to."""
        self.require_input_shape(images)
        return self.network.parse(images)

    def loss_terms(self, batch: Faces) -> dict[str, Tensor]:
        if "foreground" not in batch:  # called directly, and not by a step
            batch = self.preprocess_batch(batch)
        terms: dict[str, Tensor] = self.objective(
            self.network,
            batch["image"],
            batch["foreground"],
            self.scheduled_now,
            self.trains_parser,
        )
        return terms

    @property
    def stage(self) -> int:
        """1 or 2: the stage of the step in progress, or between steps of the last one."""
        return self.schedule.stage

    @property
    def trains_parser(self) -> bool:
        return self.stage == 2 and self.settings.relations == "tpm"

    def scheduled(self) -> dict[str, float]:
        if not self.training:
            return {"sigma": self.settings.sigma, "loss_ramp": 1}
        return {
            "sigma": self.schedule.compute_sigma(self.global_step),
            "loss_ramp": self.schedule.compute_loss_ramp(self.global_step),
        }

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor | None:
        if self.is_logging_step:
            self.log("stage", float(self.stage), batch_size=1)
        return super().training_step(batch, batch_idx)

    def validation_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor | None:
        batch = self.preprocess_batch(batch)
        subparts = self.network.encoder(batch["image"])
        usage = (subparts.presence * self.network.bank.compute_areas(subparts.pose)).mean(0)
        dead_count = (usage < _DEAD_FRACTION * usage.mean()).sum().float()
        self.log("stage", float(self.stage), batch_size=len(batch["image"]))
        self.log("dead_capsules", dead_count, batch_size=len(batch["image"]))
        return super().validation_step(batch, batch_idx, dataloader_idx)

    @torch.no_grad()
    def list_later_terms(self, batch: Faces) -> set[str]:
        stage, self.schedule.stage = self.schedule.stage, 2
        names = set(self.loss_terms(batch))
        self.schedule.stage = stage
        return names

    def configure_callbacks(self) -> list[Callback]:
        callbacks = [
            self.schedule,
            ExtensionSetup(),
            PseudoLabelCallback(),
            *super().configure_callbacks(),
            HierarchyEvaluation(self.network),
        ]
        if self.trainer.early_stopping_callbacks:
            callbacks.append(EarlyStopHandler(self.schedule))
        return callbacks

    def configure_optimizers(self) -> Any:
        # One optimizer serves both stages: unfreezing the TPM later would let DDP's ranks diverge.
        network, settings = self.network, self.settings
        rate, template_rate = settings.learning_rate, settings.template_learning_rate
        groups = [
            {"params": network.encoder.parameters(), "lr": rate},
            {"params": [network.bank.template_logits], "lr": template_rate},
            {
                "params": [network.bank.visibility_logits],
                "lr": settings.visibility_pace * template_rate,
            },
            {"params": network.parser.parameters(), "lr": 2 * rate},
        ]
        self.schedule.total_steps = self.total_steps
        uses_muon = settings.optimiser == "muon"
        return self.build_optimizer(groups, self.schedule.compute_lr_multiplier, uses_muon)

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, strict: bool = True, /, **settings: Any
    ) -> Self:
        """Of a checkpoint of the dense subparts, such as the shipped one, it loads the capsules."""
        return super().from_checkpoint(extract_capsules(checkpoint), strict, **settings)

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_load_checkpoint(checkpoint)
        has_parser = checkpoint[KEY]["model"].get("relations") != "kmeans"
        if self.settings.relations == "tpm" and not (has_parser or self.is_fitting):
            raise UserError(
                "These weights were trained with relations kmeans, so they have no TPM."
            )
        self.schedule.stage = 2 if checkpoint["state_dict"]["network.parser_trained"] else 1

    def render_preview(self, batch: Faces) -> Preview:
        images = batch["image"]
        reconstructions = drawing.render_reconstructions(self.network, images)
        preview = Preview.from_parts(images, self(images).labels, reconstructions)
        preview.images["templates"] = draw.sheet(drawing.render_templates(self.network), 15, 100)
        return preview
