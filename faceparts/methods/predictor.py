"""Presents a user's LightningModule as a network that follows the protocols in `faceparts.types`."""

from typing import Any

import torch
from torch import Tensor, nn

from faceparts.methods.tasks import PartsModule, ViewsModule
from faceparts.types import Parts, Synthesizer, ViewEstimator, get_channel_count


def build_predictor(module: PartsModule | ViewsModule) -> nn.Module:
    """Returns what `predict`, `export` and `faceparts.load` run for this module."""
    if not module.overrides_forward():
        network: nn.Module = module.network
        return network
    return PartsPredictor(module) if isinstance(module, PartsModule) else ViewsPredictor(module)


class PartsPredictor(nn.Module):
    """A `Segmenter` that calls the module's `forward`."""

    def __init__(self, module: PartsModule) -> None:
        super().__init__()
        self.module, self.settings = module, module.settings
        size = module.settings.image_size
        with torch.no_grad():  # a user's method need not have a setting for it
            example = module(torch.zeros(2, get_channel_count(module.settings), size, size))
        self.part_count: int = example.maps.shape[1]
        self.point_count: int = 0 if example.points is None else example.points.shape[1]

    def segment(self, images: Tensor) -> Parts:
        parts: Parts = self.module(images)
        return parts


class ViewsPredictor(nn.Module):
    """An `Embedder`, which is also a `ViewEstimator` or a `Synthesizer` if the module provides one."""

    def __init__(self, module: ViewsModule) -> None:
        super().__init__()
        self.module, self.settings = module, module.settings
        self.main_layer = module.embedding_layer
        if estimator := module.find_provider(ViewEstimator):
            self.estimate_yaw: Any = estimator.estimate_yaw
        if synthesizer := module.find_provider(Synthesizer):
            self.register_buffer("views", synthesizer.views)
            self.synthesize, self.synthesize_all_views = (
                synthesizer.synthesize,
                synthesizer.synthesize_all_views,
            )

    def extract_features(self, images: Tensor) -> dict[str, Tensor]:
        return self.module.compute_features(images)
