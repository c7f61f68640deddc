"""The base classes of the two tasks: finding a face's parts, and separating identity from view."""

from contextlib import closing
from typing import Any

import torch
from lightning import Callback
from torch import Tensor

from faceparts.detection import foreground
from faceparts.errors import UserError
from faceparts.evaluation.landmarks import LandmarkEvaluation
from faceparts.evaluation.previews import Preview, PreviewCallback
from faceparts.evaluation.recognition import RecognitionEvaluation
from faceparts.evaluation.synthesis import SynthesisEvaluation
from faceparts.evaluation.verification import VerificationEvaluation
from faceparts.evaluation.viewpoint import ViewpointEvaluation
from faceparts.geometry import VIEWS, get_view_index
from faceparts.methods.base import MethodModule
from faceparts.methods.output_checks import require_shape, require_valid_parts
from faceparts.methods.spin_throttle import SpinThrottle
from faceparts.nn.backbones import Backbone
from faceparts.types import (
    Embedder,
    Faces,
    Parts,
    Segmenter,
    Synthesizer,
    ViewEstimator,
    convert_to_floats,
)


class PartsModule(MethodModule):
    """The base class of a method that splits a face into parts.

    Define `loss_terms`, and either `forward` or a `network` that returns `Parts`. The training
    step, the optimizer, checkpoints, previews and the evaluation are inherited. A batch is `Faces`,
    of which a user's loader need give only `image`.
    """

    method = "custom_parts"

    def forward(self, images: Tensor) -> Parts:
        """Returns the parts of [B, 3, S, S] face crops whose values run from 0 to 1."""
        self.require_input_shape(images)
        network = self.network
        parts: Parts = (network.segment if isinstance(network, Segmenter) else network)(images)
        return parts

    def validate_outputs(self, images: Tensor) -> None:
        require_valid_parts(f"{type(self).__name__}.forward", self(images), images)

    def preprocess_batch(self, batch: Any) -> Any:
        """Also gives the batch a [B, H, W] `foreground`, estimated if the loader has none."""
        batch = super().preprocess_batch(batch)
        images = batch["image"]
        if "foreground" not in batch:
            estimate = foreground.estimate_foreground((255 * images.clamp(0, 1)).round().byte())
            return batch | {"foreground": estimate.to(images) / 255}
        return batch | {"foreground": batch["foreground"].to(images).reshape_as(images[:, 0])}

    def sample_training_batches(self, image_count: int) -> list[Faces]:
        """Returns about `image_count` training faces, with no augmentation. Call it in `setup`."""
        if datamodule := self.builtin_datamodule:
            return list(
                map(self.preprocess_batch, datamodule.build_training_sample_loader(image_count))
            )
        batches: list[Faces] = []
        with closing(self.iterate_custom_loader()) as loader:
            for batch in loader:
                batches.append(batch)
                if (image_count := image_count - len(batch["image"])) <= 0:
                    break
        return batches

    def configure_callbacks(self) -> list[Callback]:
        return [PreviewCallback(self.render_preview), LandmarkEvaluation(), SpinThrottle()]

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Any]:
        return vars(self(convert_to_floats(batch)["image"]))

    def render_preview(self, batch: Faces) -> Preview:
        return Preview.from_parts(batch["image"], self(batch["image"]).labels)


class ViewsModule(MethodModule):
    """The base class of a method that learns identity features from pairs of views.

    Define `loss_terms`, and either `forward` or a `network` that returns [B, D] features. If the
    module or its network is also a `ViewEstimator` or a `Synthesizer`, `test` scores that too. A
    training batch is `Pairs`.
    """

    method = "custom_views"

    def forward(self, images: Tensor) -> Tensor:
        """Returns [B, D] identity features of [B, C, S, S] face crops whose values run from 0 to 1."""
        self.require_input_shape(images)
        network = self.network
        features: Tensor = (
            network.extract_features(images)[network.main_layer]
            if isinstance(network, Embedder)
            else network(images)
        )
        return features

    @classmethod
    def overrides_forward(cls) -> bool:
        """Also true if the module itself has a protocol's method, which `find_provider` prefers."""
        methods = Embedder.extract_features, ViewEstimator.estimate_yaw, Synthesizer.synthesize
        return super().overrides_forward() or any(hasattr(cls, m.__name__) for m in methods)

    def validate_outputs(self, images: Tensor) -> None:
        name, count = type(self).__name__, len(images)
        require_shape(f"The result of {name}.forward", self(images), B=count, D=None)
        if estimator := self.find_provider(ViewEstimator):
            require_shape(
                f"The result of {name}.estimate_yaw", estimator.estimate_yaw(images), B=count
            )
        if hasattr(self, "synthesize") and not isinstance(self, Synthesizer):
            raise UserError(
                f"{name} defines synthesize, so it needs `views` and synthesize_all_views too."
            )

    def find_provider(self, protocol: Any) -> Any:
        """Returns the module or else its network if it implements `protocol`, or None."""
        candidates = self, getattr(self, "network", None)
        return next(
            (candidate for candidate in candidates if isinstance(candidate, protocol)), None
        )

    @property
    def embedding_layer(self) -> str:
        """The name under which `compute_features` returns the result of `forward`."""
        embedder = self.find_provider(Embedder)
        return embedder.main_layer if embedder else "embedding"

    def compute_features(self, images: Tensor) -> dict[str, Tensor]:
        """Returns [B, D] identity features by the name of their layer."""
        embedder = self.find_provider(Embedder)
        features: dict[str, Tensor] = embedder.extract_features(images) if embedder else {}
        if self.overrides_forward():
            return features | {self.embedding_layer: self(images)}
        return features

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and not self.is_trained and self.hparams.get("pretrained"):
            for layer in self.modules():
                if isinstance(layer, Backbone):
                    layer.download()

    def scan_training_labels(self, *required_keys: str) -> tuple[list[float], int]:
        """Returns the training targets' yaws, in degrees, and the number of people. Call it in `setup`.

        Args:
            required_keys: What each batch of a user's loader must have.
        """
        if datamodule := self.builtin_datamodule:
            return datamodule.get_training_yaws(), datamodule.count_training_people()
        has_view, person_count = torch.zeros(len(VIEWS), dtype=torch.int64), 0
        for batch in self.iterate_custom_loader():
            if missing := [key for key in required_keys if key not in batch]:
                raise UserError(
                    f"{type(self).__name__} trains on pairs of views, and a batch lacks "
                    f"{', '.join(missing)}. faceparts.types.Pairs describes them."
                )
            has_view[get_view_index(batch.get("target_yaw", torch.zeros(1))).cpu()] = 1
            person_count = max(person_count, int(batch.get("person", torch.zeros(1)).max()) + 1)
        # Each rank's loader holds only its own shard.
        strategy = self.trainer.strategy
        local = torch.cat([has_view, torch.tensor([person_count])]).to(strategy.root_device)
        merged = strategy.all_gather(local).view(-1, len(local)).amax(0).cpu()
        return VIEWS[merged[:-1].bool()].tolist(), int(merged[-1])

    def add_classifier(self, person_count: int) -> None:
        """Creates `self.identity`, a loss over the training people, if the method has one."""

    def ensure_classifier(self, person_count: int) -> None:
        """Calls `add_classifier`, unless there is a classifier for `person_count` people already."""
        if hasattr(self, "identity") and len(self.get_parameter("identity.weight")) == person_count:
            return
        self.add_classifier(person_count)
        if self.is_fitting:
            self.layers_changed()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        class_weights = checkpoint["state_dict"].get("identity.weight")
        if class_weights is not None and not self.is_fitting:
            self.ensure_classifier(len(class_weights))

    def configure_callbacks(self) -> list[Callback]:
        layer = self.embedding_layer
        callbacks: list[Callback] = [
            RecognitionEvaluation(layer, self),
            VerificationEvaluation(layer),
            SpinThrottle(),
        ]
        if estimator := self.find_provider(ViewEstimator):
            callbacks.append(ViewpointEvaluation(estimator))
        if synthesizer := self.find_provider(Synthesizer):
            callbacks.append(SynthesisEvaluation(synthesizer))
        return callbacks

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Any]:
        return self.compute_features(self.preprocess_batch(batch)["image"])
