"""The `feature` loss: a subpart should lie where a frozen backbone sees what it usually sees there.

Pixels alone cannot tell a nostril from a shadow. The backbone serves training only, and no
checkpoint stores it.
"""

import hashlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.training_views import TwoLookBatch
from faceparts.methods.hpcapsule.objective import LossInputs
from faceparts.nn.backbones import Backbone
from faceparts.nn.precision import autocast_if_supported
from faceparts.ops.sampling import grid_sample

BASIS_SAMPLE_SIZE = 64  # training faces, on which the principal components are found
_LAYERS, _INPUT_SIZE = [1, 2], 192  # deeper layers localize far less exactly
_COMPONENT_COUNT = 96
_MOMENTUM = 0.02
_MAX_CACHE_BYTES = 2**31  # which hold 38,000 faces


class FeatureExtractor:
    """Runs the frozen backbone. On a CPU that costs more than a training step, so it caches."""

    def __init__(self, name: str, pretrained: bool) -> None:
        self.backbone = Backbone(name, _LAYERS, _INPUT_SIZE).eval().requires_grad_(False)
        if pretrained:
            self.backbone.download()
        self._cache: dict[bytes, Tensor] = {}

    @torch.no_grad()
    def extract_features(self, images: Tensor) -> Tensor:
        """Returns [B, h, w, C] features: each layer less its image's mean, at unit length."""
        with autocast_if_supported(images):
            layers = self.backbone.to(images.device)(images)
        layers = [functional.adaptive_avg_pool2d(x, layers[-1].shape[-1]).float() for x in layers]
        centred = [functional.normalize(x - x.mean((2, 3), keepdim=True)) for x in layers]
        return torch.cat(centred, 1).permute(0, 2, 3, 1)

    def __call__(self, images: Tensor, basis: Tensor) -> Tensor:
        """Returns [B, D, h, w] features, projected on the [C, D] basis."""
        if not images.is_cpu:
            return (self.extract_features(images) @ basis).permute(0, 3, 1, 2)
        # One image at a time, so that no result depends on its batch, and resuming is exact.
        maps = torch.stack([self._get_cached(image, basis) for image in images])
        return maps.float().permute(0, 3, 1, 2)

    def _get_cached(self, image: Tensor, basis: Tensor) -> Tensor:
        key = hashlib.sha1(image.detach().numpy().tobytes(), usedforsecurity=False).digest()
        if (quantized := self._cache.get(key)) is None:
            scaled = 127 * self.extract_features(image[None])[0] @ basis
            quantized = scaled.round().clamp(-127, 127).char()
            if len(self._cache) * quantized.numel() < _MAX_CACHE_BYTES:
                self._cache[key] = quantized
        return quantized


class FeatureConsistencyLoss(nn.Module):
    """One minus the cosine between the features at each subpart and their running mean.

    Args:
        subpart_count: K.
        backbone: A timm model's name. It is built on first use.
        pretrained: Whether to download its weights.
    """

    basis: Tensor  # [C, D] principal components; empty until the backbone is built
    means: Tensor  # [K, D]
    scatter: Tensor  # [D, D] the features' covariance about those means

    def __init__(self, subpart_count: int, backbone: str, pretrained: bool) -> None:
        super().__init__()
        self.backbone_name, self.pretrained = backbone, pretrained
        self.extractor: FeatureExtractor | None = None
        self.register_buffer("basis", torch.zeros(0))
        self.register_buffer("means", torch.zeros(subpart_count, _COMPONENT_COUNT))
        self.register_buffer("scatter", torch.zeros(_COMPONENT_COUNT, _COMPONENT_COUNT))
        self.register_load_state_dict_pre_hook(_resize_basis)

    def prepare_backbone(self, images: Tensor) -> FeatureExtractor:
        """Builds the backbone once. Unless a checkpoint gave the basis, fits it on these images."""
        if self.extractor is None:
            with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
                self.extractor = FeatureExtractor(self.backbone_name, self.pretrained)
                if not self.basis.numel():
                    self._fit_basis(self.extractor, images[:BASIS_SAMPLE_SIZE].detach())
        return self.extractor

    def _fit_basis(self, extractor: FeatureExtractor, images: Tensor) -> None:
        features = torch.cat([extractor.extract_features(chunk) for chunk in images.split(8)])
        rows = features.flatten(0, 2)
        vectors = torch.linalg.eigh(rows.T @ rows).eigenvectors.flip(1)[:, :_COMPONENT_COUNT]
        self.basis = functional.pad(vectors, (0, _COMPONENT_COUNT - vectors.shape[1])).to(
            self.means
        )

    def forward(self, inputs: LossInputs) -> Tensor:
        if isinstance(inputs.encoded, TwoLookBatch):
            positions = inputs.encoded.look_positions
        else:
            positions = inputs.network.bank.compute_positions(inputs.encoded.subparts.pose)[:, None]
        extractor = self.prepare_backbone(inputs.images)
        return self.compute_loss(extractor(inputs.images, self.basis), positions)

    def compute_loss(self, feature_maps: Tensor, positions: Tensor) -> Tensor:
        """Samples [B, D, h, w] maps at [B, looks, K, 2] positions. The last look updates the means."""
        features = grid_sample(feature_maps, positions, "border")
        features = functional.normalize(features.permute(0, 2, 3, 1), dim=-1)
        is_inside = (positions.detach().abs().amax(-1) < 1).to(features)
        if self.training:
            self._update_statistics(features[:, -1].detach(), is_inside[:, -1, :, None])
        # Whitening suppresses what differs between people, and keeps what tells positions apart.
        identity = torch.eye(_COMPONENT_COUNT, device=features.device)
        ridge = (self.scatter.diagonal().mean() + 1e-6) * identity
        cholesky = torch.linalg.cholesky_ex(self.scatter + ridge).L
        whitening = torch.linalg.solve_triangular(cholesky, identity, upper=False).T
        features, means = (
            functional.normalize(x @ whitening, dim=-1) for x in (features, self.means)
        )
        return 1 - ((features * means).sum(-1) * is_inside).mean()

    def _update_statistics(self, features: Tensor, is_inside: Tensor) -> None:
        rate = torch.where(self.scatter.any(), _MOMENTUM, 1.0)  # the first batch counts in full
        self.means.lerp_((features * is_inside).sum(0) / (is_inside.sum(0) + 1e-3), rate)
        residuals = (features - self.means).flatten(0, 1)
        self.scatter.lerp_(residuals.T @ residuals / len(residuals), rate)


def _resize_basis(
    loss: FeatureConsistencyLoss, state_dict: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """The basis has a row for each channel of the backbone, which may not have been built."""
    loss.basis = state_dict.get(prefix + "basis", loss.basis).to(loss.means).clone()
