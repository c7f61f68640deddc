"""The LightningModule that trains the Multi-View Perceptron."""

from typing import Literal

import torch
from lightning import Callback
from torch import Tensor

from faceparts import draw
from faceparts.evaluation.previews import Preview, PreviewCallback
from faceparts.methods.feature_cache import FeatureCaching
from faceparts.methods.image_likelihood import prepare_target
from faceparts.methods.mvp.build import build_extra_losses, build_network
from faceparts.methods.mvp.extensions.losses import build_identity_head
from faceparts.methods.mvp.extensions.warp_decoder import load_shipped_weights
from faceparts.methods.mvp.network import MultiViewPerceptron
from faceparts.methods.mvp.sampling import compute_best_code_loss, compute_weighted_loss
from faceparts.methods.mvp.settings import MVPSettings
from faceparts.methods.settings import collect_settings
from faceparts.methods.tasks import ViewsModule
from faceparts.nn.precision import autocast_if_training
from faceparts.types import Pairs

_SAMPLED_LOSSES = {"weighted": compute_weighted_loss, "winner": compute_best_code_loss}


class MVP(ViewsModule):
    """The Multi-View Perceptron: separates a face's identity from its view, and generates others."""

    method = "mvp"
    network: MultiViewPerceptron

    def __init__(
        self,
        *,
        image_size: int = 32,
        colour: bool = False,
        encoder: str | type = "convolutional",
        dense_input: Literal["root", "contrast"] = "contrast",
        backbone: str | None = None,
        pretrained: bool = True,
        identity_units: int = 512,
        view_units: int = 10,
        reconstruction_units: int = 512,
        view: Literal["discrete", "continuous"] = "continuous",
        samples: int = 3,
        gradient: Literal["winner", "weighted"] = "winner",
        proposals: Literal["uniform", "winners"] = "winners",
        synthesis: Literal["search", "winners"] = "winners",
        view_sigma: float = 10.0,
        image_weight: float = 1.0,
        identity_weight: float = 0.2,
        identity_sharpness: float = 8.0,
        identity_margin: float = 0.0,
        matching_weight: float = 0.0,
        yaw_weight: float = 0.2,
        turned_pairs: int = 6,
        shipped_turner: bool = False,
        shipped_frontalizer: bool = False,
        learning_rate: float = 0.003,
        weight_decay: float = 0.05,
    ) -> None:
        """The defaults are those of configs/mvp.yaml; configs/paper/mvp.yaml has the paper's.

        Args:
            image_size: The side of inputs and outputs, in pixels.
            colour: Whether they have three channels, or one.
            encoder: dense (Fig. 2), convolutional, frozen (a linear layer on a frozen backbone), or
                a subclass of faceparts.IdentityEncoder or its import path.
            dense_input: The dense encoder's input: the pixels' square roots, or their local
                contrast.
            backbone: A timm model, whose early stages replace the convolutional encoder's four
                convolutions. The frozen encoder needs a vision transformer of 7 blocks or more.
            pretrained: Whether to download the backbone's weights.
            identity_units: The width of h1, h2 and h3.
            view_units: The width of each of the two layers of random units.
            reconstruction_units: The width of h4, the last layer before the image.
            view: discrete is a softmax over views 15 degrees apart; continuous is Eq. 7.
            samples: The number of view codes for each training pair (the paper's S).
            gradient: winner is Eq. 6; weighted is the importance-weighted sum of Eq. 5.
            proposals: uniform samples the prior; winners samples near the running mean of the
                target view's best codes.
            synthesis: search is Sec. 2.2; winners decodes that running mean.
            view_sigma: The standard deviation of a continuous view, in degrees.
            image_weight: The weight of the paper's two terms. At 0 the features learn nothing from
                reconstruction.
            identity_weight: The weight of a softmax over the training people, on h2.
            identity_sharpness: The scale of the cosines in that softmax.
            identity_margin: The cosine margin of the true person in that softmax.
            matching_weight: The weight of a contrastive loss on h2, between views of one person
                within a batch. It needs --data.in_twos.
            yaw_weight: The weight of a yaw regression on h1. At 0, Sec. 2.3 estimates the yaw.
            turned_pairs: How many pairs of each batch train the warp decoder. Above 0, the warp
                decoder synthesizes the views.
            shipped_turner: Synthesize with the frozen warp decoder of shipped-mvp. For data whose
                pairs are from different sessions, which cannot train one.
            shipped_frontalizer: Also use its frozen frontalizer, for the near-frontal views of a
                turned face. It needs shipped_turner.
            learning_rate: AdamW's peak learning rate.
            weight_decay: AdamW's weight decay.
        """
        settings = collect_settings(MVPSettings, locals())
        super().__init__(build_network(settings, encoder))
        self.compute_sampled_loss = _SAMPLED_LOSSES[settings.gradient]
        self.extra_losses = build_extra_losses(settings)
        # The image's term is a mean over its pixels, so the view's is scaled to match (Eq. 6).
        pixel_count = self.network.decoder.to_image.out_features
        self.loss_weights["view"] = settings.image_weight / pixel_count

    def loss_terms(self, batch: Pairs) -> dict[str, Tensor]:
        """Returns the two terms of Eq. 5 or Eq. 6, and those of any extra losses."""
        network, yaw = self.network, batch["target_yaw"]
        codes = network.code_sampler.sample(yaw, network.trained_views)
        target = prepare_target(batch["target"], network.decoder.output_size)
        with autocast_if_training(self, target):
            h1, h2 = network.encoder(batch["image"])
            sampled = self.compute_sampled_loss(network, h2, codes, target, yaw)
        # Per pixel, so that the other terms' weights hold at any image size.
        terms = {"image": sampled.image_nll / target.shape[1], "view": sampled.view_nll}
        for extra_loss in self.extra_losses:
            terms |= extra_loss.compute_terms(self, batch, h1, h2)
        if self.training:
            network.code_sampler.update(yaw, sampled.best_codes)
            network.image_likelihood.update(target, yaw)
            if self.is_fitting and self.is_logging_step:
                self._log_weight_sparsity(sampled.importance_weights)
        return terms

    def _log_weight_sparsity(self, importance_weights: Tensor) -> None:
        """Logs what Fig. 3 plots."""
        self.log("train/winner_weight", importance_weights.amax(1).mean())
        self.log("train/weights_above_half", (importance_weights > 0.5).float().mean())
        self.log("train/weights_near_zero", (importance_weights < 0.01).float().mean())

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit":
            return
        extra_keys = sorted({key for loss in self.extra_losses for key in loss.required_keys})
        yaws, person_count = self.scan_training_labels("target", "target_yaw", *extra_keys)
        self.network.trained_views.set_yaws(yaws)
        if self.settings.identity_weight:
            self.ensure_classifier(person_count)
        if self.settings.shipped_turner and not self.is_trained:
            load_shipped_weights(self.network.synthesizer)

    def add_classifier(self, person_count: int) -> None:
        self.projection, self.identity = build_identity_head(self.settings, person_count)

    def configure_callbacks(self) -> list[Callback]:
        return [
            *super().configure_callbacks(),
            FeatureCaching(),
            PreviewCallback(self.render_preview),
        ]

    def render_preview(self, batch: Pairs) -> Preview:
        """Renders a row for each pair: the input, the true frontal view, and every trained view."""
        images = batch["image"]
        views = self.network.synthesize_all_views(images)[0].unbind(1)
        rows = torch.stack([images, batch.get("frontal", batch["target"]), *views], 1)
        return Preview({"views": draw.sheet(rows.flatten(0, 1), rows.shape[1], cell=96)})
