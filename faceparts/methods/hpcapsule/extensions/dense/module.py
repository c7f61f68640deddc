"""Trains the dense subparts' student on the teacher's targets. The capsules stay frozen."""

import inspect
import json
import logging
import os
from typing import Any

import torch
from torch import Tensor

from faceparts.errors import UserError
from faceparts.methods.base import MethodModule
from faceparts.methods.hpcapsule.extensions.dense import features, losses, selection, teacher
from faceparts.methods.hpcapsule.extensions.dense.network import DenseNetwork
from faceparts.methods.hpcapsule.extensions.dense.settings import MIN_PHOTO_COUNT, DenseSettings
from faceparts.methods.hpcapsule.module import HPCapsule
from faceparts.methods.settings import collect_settings
from faceparts.methods.tasks import PartsModule
from faceparts.nn import augment
from faceparts.types import Hierarchy

_MAX_VALIDATION_FACE_COUNT = 48
_MEAN_SCALE = 1.1  # of the training warps: the detector's crops are looser than FairFace's

log = logging.getLogger(__name__)


class DenseHPCapsule(PartsModule):
    """Dense subparts: a U-Net that traces the five parts of trained capsules, with no labels.

    Before the first step a teacher labels `photos` training faces and some validation faces. Every
    batch is then drawn from those, with the DataModule's batch size and augmentation.

    Args:
        image_size: The side of the crops, in pixels. The capsules get them at their own size.
        capsule_settings: The capsules' settings as a JSON object, which --init_ckpt sets.
        photos: At most this many training faces are labelled. Each takes about 3 MB of memory.
        rendered_faces: The number of rendered faces, from frontal to profile, added to them.
        backbone: The timm name of the teacher's vision transformer. No checkpoint contains it.
        backbone_layers: The indices of the blocks whose tokens the teacher uses.
        backbone_size: The side of the backbone's input, in pixels.
        pretrained: Whether to download the backbone's weights.
        pretrained_student: Whether `fit` starts the student from that of the shipped weights.
        teacher_steps: The optimizer steps of each of the teacher's networks.
        recolour: Strength of the colour jitter on the student's input.
        decolour: The probability that the student's input is greyscale.
        occlude: The probability that it is partly covered by another image.
        point_weight: Weight of the loss on the keypoints. With 0, the capsules give them.
        side_weight: Weight of the loss that tells the eye on the image's left from the other.
        subpart_weight: Weight of the loss on the dense subparts.
        learning_rate: The student's peak learning rate.
        weight_decay: The weight decay of its convolutions.
    """

    method = "hpcapsule_dense"
    network: DenseNetwork
    settings: DenseSettings

    def __init__(
        self,
        *,
        image_size: int = 128,
        capsule_settings: str | None = None,
        photos: int = 1000,
        rendered_faces: int = 300,
        backbone: str = "vit_small_patch14_reg4_dinov2.lvd142m",
        backbone_layers: list[int] = [5, 8],  # noqa: B006  (never modified)
        backbone_size: int = 392,
        pretrained: bool = True,
        pretrained_student: bool = True,
        teacher_steps: int = 800,
        recolour: float = 0.6,
        decolour: float = 0.1,
        occlude: float = 0.25,
        point_weight: float = 3.0,
        side_weight: float = 0.1,
        subpart_weight: float = 0.25,
        learning_rate: float = 0.002,
        weight_decay: float = 0.05,
    ) -> None:
        if capsule_settings is None:
            parameters = inspect.signature(HPCapsule).parameters
            capsule_settings = json.dumps({name: p.default for name, p in parameters.items()})
        super().__init__(DenseNetwork(collect_settings(DenseSettings, locals())))

    def parse(self, images: Tensor) -> Hierarchy:
        """Returns the capsules' subparts of [B, 3, S, S] face crops, and the part of each."""
        self.require_input_shape(images)
        return self.network.parse(images)

    def on_fit_start(self) -> None:
        """Computes the targets. In `setup` a resumed run's capsules would not be restored yet."""
        if self.builtin_datamodule is None:
            raise UserError("Dense subparts train on a faceparts.FacesDataModule, not on a loader.")
        if not self.network.capsules.grouping.get_buffer("mean_overlap").any():
            raise UserError("Dense subparts need trained capsules. Add --init_ckpt shipped.")
        # The seed alone determines the targets, so every rank and a resumed run get the same.
        with torch.random.fork_rng(devices=[]):
            torch.random.default_generator.manual_seed(int(os.environ.get("PL_GLOBAL_SEED", 0)))
            self.targets = self._compute_targets(self.builtin_datamodule)
        weights = self.targets.sampling_weights
        log.info("Kept %d faces, %d of them turned.", (weights > 0).sum(), (weights > 1).sum())

    def _compute_targets(self, datamodule: Any) -> teacher.Targets:
        settings = self.settings
        candidate_count = selection.CANDIDATES_PER_PHOTO * settings.photos
        candidates = datamodule.load_images("train", candidate_count)
        self.require_input_shape(candidates)
        if len(candidates) < MIN_PHOTO_COUNT:
            raise UserError(
                f"Dense subparts need at least {MIN_PHOTO_COUNT} training faces, but there are "
                f"{len(candidates)}."
            )
        if not settings.rendered_faces:
            raise UserError("--model.rendered_faces is 0, but the teacher needs at least 1.")
        backbone = features.NormalizedBackbone(
            settings.backbone, settings.backbone_layers, settings.backbone_size
        )
        if settings.pretrained:
            backbone.download()
        heads = datamodule.render_heads(settings.rendered_faces)
        faces = selection.select_faces(
            self.network,
            candidates,
            heads.images,
            datamodule.load_images("val", _MAX_VALIDATION_FACE_COUNT),
        )
        log.info("Labelling %d faces with %s.", len(faces.images), settings.backbone)
        backbone.eval().to(self.device)
        tokens = features.extract_features(backbone, faces.images)
        return teacher.compute_targets(faces, heads, tokens, settings.teacher_steps)

    def preprocess_batch(self, batch: Any) -> Any:
        """Estimates no foreground, since no loss reads one."""
        return MethodModule.preprocess_batch(self, batch)

    def loss_terms(self, batch: losses.StudentBatch) -> dict[str, Tensor]:
        return losses.compute_losses(self.network.student, batch)

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor | None:
        data, images = self.builtin_datamodule, batch["image"]
        rows = torch.multinomial(self.targets.sampling_weights, len(images), replacement=True)
        warps = augment.sample_warps(images, data.rotation, data.zoom, data.shift, data.mirror)
        warps[:, :, :2] *= _MEAN_SCALE
        with torch.autocast(self.device.type, enabled=False):
            batch = losses.build_batch(self.targets, rows, warps, self.settings.occlude)
        images = augment.jitter_colour(batch["image"], self.settings.recolour)
        batch["image"] = augment.apply_random_greyscale(images, self.settings.decolour)
        return super().training_step(batch, batch_idx)

    def validation_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor | None:
        """Scores all the labelled validation faces at the first batch."""
        if batch_idx or not hasattr(self, "targets"):
            return None
        rows = (~self.targets.is_training).nonzero()[:, 0]
        warps = torch.eye(2, 3, device=self.device).expand(len(rows), 2, 3)
        with torch.autocast(self.device.type, enabled=False):
            generator = torch.Generator(self.device).manual_seed(0)
            batch = losses.build_batch(self.targets, rows, warps, generator=generator)
        return super().validation_step(batch, batch_idx, dataloader_idx)

    def configure_optimizers(self) -> Any:
        groups = self.network.student.build_parameter_groups(
            self.settings.learning_rate, self.settings.weight_decay
        )
        return self.build_optimizer(groups, muon=True)
