"""LightningModules for the Multi-View Perceptron's baselines."""

from typing import Any, Literal

import torch
from lightning import Callback
from torch import Tensor
from torch.nn import functional

from faceparts.evaluation.recognition import RecognitionEvaluation
from faceparts.evaluation.verification import VerificationEvaluation
from faceparts.evaluation.viewpoint import ViewpointEvaluation
from faceparts.geometry import get_view_index
from faceparts.methods.base import GradientFreeModule
from faceparts.methods.baselines.convnets import EMBEDDING_SIZE, ConvNetSettings, ConvNetwork
from faceparts.methods.baselines.handcrafted import Descriptor, HandcraftedSettings
from faceparts.methods.image_likelihood import GaussianImageLikelihood, prepare_target
from faceparts.methods.settings import collect_settings
from faceparts.methods.tasks import ViewsModule
from faceparts.nn.layers import CosFaceLoss
from faceparts.nn.precision import autocast_if_training
from faceparts.types import Pairs

_REQUIRED_KEYS = {
    "identity": ("person", "frontal"),
    "frontal": ("frontal",),
    "every_view": ("target", "target_yaw"),
}


class Handcrafted(GradientFreeModule, ViewsModule):
    """Raw pixels or LBP. `test` fits the LDA and the yaw regression."""

    method = "handcrafted"

    def __init__(
        self,
        *,
        image_size: int = 32,
        colour: bool = False,
        features: Literal["raw", "pixels", "local_contrast", "lbp", "landmark_lbp"] = "pixels",
        yaw_regression: Literal["linear", "svr"] | None = None,
    ) -> None:
        """The defaults are those of configs/baselines/pixels.yaml, without its yaw regression.

        Args:
            image_size: The side of the inputs, in pixels.
            colour: Whether they are in colour, which only raw and pixels preserve.
            features: The descriptor. raw is the pixel control; pixels standardizes each image first.
            yaw_regression: Also estimate yaw, by this regression on the PCA of the pixels.
        """
        super().__init__(Descriptor(**vars(collect_settings(HandcraftedSettings, locals()))))

    def configure_callbacks(self) -> list[Callback]:
        layer, regression = self.network.main_layer, self.settings.yaw_regression
        embed = None if layer == "landmark_lbp" else self  # validation's pairs have no landmarks
        viewpoint = [ViewpointEvaluation(regression)] if regression else []
        return [RecognitionEvaluation(layer, embed), VerificationEvaluation(layer), *viewpoint]

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Any]:
        batch = self.preprocess_batch(batch)
        return dict(self.network.extract_features(batch["image"], batch.get("landmarks_5")))


class ConvNet(ViewsModule):
    """The convolutional baselines: CNN, FIP with RL, or MTL+RL."""

    method = "convnet"

    def __init__(
        self,
        *,
        image_size: int = 32,
        colour: bool = False,
        backbone: str | None = None,
        pretrained: bool = True,
        objective: Literal["identity", "frontal", "every_view"] = "identity",
        identity_sharpness: float = 16.0,
        identity_margin: float = 0.0,
        learning_rate: float = 0.003,
        weight_decay: float = 0.05,
    ) -> None:
        """The defaults are those of configs/baselines/cnn.yaml.

        Args:
            image_size: The side of inputs and outputs, in pixels.
            colour: Whether they have three channels, or one.
            backbone: A timm model, whose early stages replace the trunk's four convolutions.
            pretrained: Whether to download the backbone's weights.
            objective: identity is CNN; frontal is FIP and RL; every_view is MTL+RL.
            identity_sharpness: The scale of the cosines in CNN's softmax.
            identity_margin: The cosine margin of the true person in that softmax.
            learning_rate: AdamW's peak learning rate.
            weight_decay: AdamW's weight decay.
        """
        super().__init__(ConvNetwork(**vars(collect_settings(ConvNetSettings, locals()))))
        self.image_likelihood = GaussianImageLikelihood(self.network.pixel_count)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            _, person_count = self.scan_training_labels(*_REQUIRED_KEYS[self.settings.objective])
            if self.settings.objective == "identity":
                self.ensure_classifier(person_count)

    def add_classifier(self, person_count: int) -> None:
        scale, margin = self.settings.identity_sharpness, self.settings.identity_margin
        self.identity = CosFaceLoss(EMBEDDING_SIZE, person_count, scale, margin)

    def loss_terms(self, batch: Pairs) -> dict[str, Tensor]:
        images = batch["image"]
        with autocast_if_training(self, images):
            embeddings = self.network(images).to(images)
        if self.settings.objective != "identity":
            return {"image": self._compute_reconstruction_loss(embeddings, batch)}
        if self.training:
            return {"identity": self.identity(embeddings, batch["person"])}
        # Validation's people have no class, so each is matched to their own frontal view.
        gallery = functional.normalize(self.network(batch["frontal"]))
        cosines = functional.normalize(embeddings) @ gallery.T
        probabilities = (self.settings.identity_sharpness * cosines).softmax(1)
        is_same_person = batch["person"][:, None] == batch["person"]
        nll = -torch.log((probabilities * is_same_person).sum(1)).mean()
        # With one person it is rounding noise, which must not select best.ckpt.
        return {"identity": nll * ~is_same_person.all()}

    def _compute_reconstruction_loss(self, embeddings: Tensor, batch: Pairs) -> Tensor:
        """Returns the squared error per pixel, with each pixel weighted as in MVP."""
        is_frontal = self.settings.objective == "frontal"
        yaw = embeddings.new_zeros(len(embeddings)) if is_frontal else batch["target_yaw"]
        outputs = self.network.decode(embeddings, None if is_frontal else get_view_index(yaw))
        target_images = batch["frontal"] if is_frontal else batch["target"]
        target = prepare_target(target_images, self.network.output_size)
        if self.training:
            self.image_likelihood.update(target, yaw)
        nll = self.image_likelihood.compute_nll(outputs[:, None], target, yaw)
        return nll.mean() / target.shape[1]
