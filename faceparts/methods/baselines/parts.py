"""LightningModules for HP-Capsule's baselines. They get the same crops, masks and evaluation."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.base import GradientFreeModule
from faceparts.methods.baselines import scops
from faceparts.methods.baselines.factors import FactorNetwork, FactorSettings
from faceparts.methods.illumination import compute_detail_mask
from faceparts.methods.settings import collect_settings
from faceparts.methods.tasks import PartsModule
from faceparts.nn import augment
from faceparts.nn.backbones import Backbone, concatenate_feature_maps
from faceparts.nn.modes import evaluation_mode
from faceparts.ops.sampling import grid_sample
from faceparts.types import Faces

_CENTROID_IMAGE_COUNT = 128  # over which the parts' mean centroids are taken
_LOSS_MAP_SIZE = 32  # the side at which SCOPS's losses are computed


class _PartsBaseline(PartsModule):
    """Updates the mean centroids of its `AligningSegmenter` after each epoch."""

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            batches = self.sample_training_batches(_CENTROID_IMAGE_COUNT)
            self._centroid_images = [batch["image"] for batch in batches]

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._is_epoch_end:
            network = self.network
            with evaluation_mode(network):
                maps = [network.compute_part_maps(x.to(self.device)) for x in self._centroid_images]
            network.mean_centroids.copy_(network.compute_centroids(torch.cat(maps)).mean(0))

    def _compute_masks(self, batch: Faces, size: int) -> Tensor:
        """Returns [B, 1 or 2, size, size] masks: the foreground, then any detail mask."""
        masks = [batch["foreground"]]
        if fraction := self.settings.detailed_share:
            masks.append(compute_detail_mask(batch["image"], batch["foreground"], fraction))
        return functional.adaptive_avg_pool2d(torch.stack(masks, 1), size)

    @property
    def _is_epoch_end(self) -> bool:
        return self.trainer.is_last_batch or self.global_step == self.trainer.max_steps


class Factors(GradientFreeModule, _PartsBaseline):
    """Deep Feature Factorization (Collins et al., 2018), or K-means on the same features."""

    method = "factors"

    def __init__(
        self,
        *,
        image_size: int = 64,
        parts: int = 5,
        looks: int = 1,
        detailed_share: float = 0.0,
        backbone: str = "resnet18.a1_in1k",
        layers: list[int] = [2, 3],  # noqa: B006 (never modified; configs store a list)
        input_size: int = 128,
        pretrained: bool = True,
        factorisation: Literal["nmf", "kmeans", "position"] = "nmf",
        sharpness: float = 10.0,
    ) -> None:
        """The defaults are those of configs/baselines/dff.yaml.

        Args:
            image_size: The side of the crops, in pixels.
            parts: The number of parts on the face.
            looks: The number of passes over a face. Those after the first see it aligned.
            detailed_share: Above 0, HP-Capsule's grouping: the last part is the remainder of the
                face, and the others cover this fraction of it, the most detailed.
            backbone: A timm model's name.
            layers: The indices of the backbone's feature maps to concatenate.
            input_size: The side of the backbone's input, in pixels.
            pretrained: Whether to download the backbone's weights.
            factorisation: nmf is DFF. position clusters positions, as HP-Capsule does, and
                regresses the clusters from the features with a linear layer.
            sharpness: The inverse temperature of the softmax over a position's factors.
        """
        super().__init__(FactorNetwork(**vars(collect_settings(FactorSettings, locals()))))
        self._epoch_cells: list[Tensor] = []  # [B, h, w, features and masks] for each batch

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.settings.pretrained:
            self.network.backbone.download()

    def observe_batch(self, batch: Faces) -> None:
        features = self.network.extract_features(batch["image"])
        masks = self._compute_masks(batch, features.shape[-1])
        self._epoch_cells.append(torch.cat([features, masks], 1).permute(0, 2, 3, 1))

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._is_epoch_end:
            cells, self._epoch_cells = torch.cat(self._epoch_cells).cpu(), []
            self.network.fit(*cells.tensor_split([self.network.basis.shape[1]], -1))
        super().on_train_batch_end(outputs, batch, batch_idx)


class Scops(_PartsBaseline):
    """SCOPS: self-supervised co-part segmentation (Hung et al., 2019)."""

    method = "scops"

    def __init__(
        self,
        *,
        image_size: int = 64,
        parts: int = 5,
        looks: int = 1,
        detailed_share: float = 0.0,
        backbone: str = "resnet18.a1_in1k",
        pretrained: bool = True,
        concentration_weight: float = 20.0,
        equivariance_weight: float = 2.0,
        centroid_weight: float = 30.0,
        semantic_weight: float = 2.0,
        orthonormality_weight: float = 0.01,
        foreground_weight: float = 4.0,
        warp_rotation: float = 30.0,
        learning_rate: float = 0.003,
    ) -> None:
        """The defaults are those of configs/baselines/scops.yaml.

        Args:
            image_size: The side of the crops, in pixels.
            parts: The number of parts, besides the background.
            looks: The number of passes over a face. Those after the first see it aligned.
            detailed_share: Above 0, HP-Capsule's grouping: the last part is the remainder of the
                face, and the others cover this fraction of it, the most detailed.
            backbone: A timm model's name. One copy is trained, and a frozen one gives the features
                of the semantic loss.
            pretrained: Whether to download the backbone's weights.
            concentration_weight: The weight of each map's spatial variance.
            equivariance_weight: The weight of the KL divergence between a warped image's maps and
                the warped maps.
            centroid_weight: The weight of the squared distance between their centroids.
            semantic_weight: The weight of the error in reconstructing the frozen features from the
                maps and a basis.
            orthonormality_weight: The weight of that basis's deviation from orthonormality.
            foreground_weight: The weight of a cross-entropy with the training masks.
            warp_rotation: The warp's largest rotation, in degrees.
            learning_rate: Adam's peak learning rate for the backbone. Other layers take three
                times as much.
        """
        settings = collect_settings(scops.ScopsSettings, locals())
        super().__init__(scops.ScopsNetwork(**vars(settings)))
        input_size = self.network.backbone.input_size
        self.frozen = Backbone(backbone, scops.SEMANTIC_LAYERS, input_size).requires_grad_(False)
        self.basis = nn.Parameter(0.05 * torch.rand(settings.parts, sum(self.frozen.channels)))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.settings.pretrained:
            if not self.is_trained:
                self.network.backbone.download()
            self.frozen.download()

    def configure_optimizers(self) -> Any:
        network, learning_rate = self.network, self.settings.learning_rate
        head_parameters = [*network.laterals.parameters(), *network.head.parameters(), self.basis]
        groups = [
            {"params": network.backbone.parameters(), "lr": learning_rate},
            {"params": head_parameters, "lr": 3 * learning_rate},
        ]
        return self.build_optimizer(groups)

    def loss_terms(self, batch: Faces) -> dict[str, Tensor]:
        batch = self.preprocess_batch(batch)
        images = batch["image"]
        foreground, detail = self._compute_masks(batch, _LOSS_MAP_SIZE).tensor_split([1], 1)
        warps = augment.sample_warps(
            images, self.settings.warp_rotation, zoom=0.25, shift=0.1, mirror=False
        )
        grids = scops.sample_warp_grids(warps, images.shape[-1])
        warped = augment.jitter_colour(grid_sample(images, grids, "border"), 0.3)
        log_maps, log_warped_maps = self.network(torch.cat([images, warped]), _LOSS_MAP_SIZE).chunk(
            2
        )
        maps = log_maps.exp()
        equivariance_terms = scops.compute_equivariance_losses(maps, log_warped_maps, grids)

        features = concatenate_feature_maps(self.frozen.eval()(images))
        if self.settings.detailed_share:  # the last part is the remainder, and need not be compact
            compact, targets = slice(1, -1), [1 - foreground, detail, (foreground - detail).relu()]
        else:
            compact, targets = slice(1, None), [1 - foreground, foreground]
        # Of the background, the compact parts together, and the remainder.
        log_regions = log_maps[:, :1], log_maps[:, compact].logsumexp(1, True), log_maps[:, -1:]
        log_likelihood = torch.cat(targets, 1) * torch.cat(log_regions[: len(targets)], 1)
        return {
            "concentration": scops.compute_concentration_loss(maps[:, compact]),
            **equivariance_terms,
            "semantic": scops.compute_semantic_loss(maps[:, 1:], self.basis, features, foreground),
            "orthonormality": scops.compute_orthonormality_loss(self.basis),
            "foreground": -log_likelihood.sum(1).mean(),
        }

    def validation_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor | None:
        with torch.random.fork_rng():  # the same warps every time, so that losses are comparable
            torch.manual_seed(batch_idx)
            return super().validation_step(batch)
