"""Parts as factors of a frozen backbone's features: DFF by NMF, or clusters by K-means."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.errors import Range, UserError, require_declared_types
from faceparts.methods.baselines.alignment import AligningSegmenter
from faceparts.methods.illumination import AXIS_WEIGHTS
from faceparts.methods.settings import Fraction
from faceparts.nn import kmeans
from faceparts.nn.backbones import Backbone, concatenate_feature_maps
from faceparts.nn.filters import compute_pixel_centres

_NMF_ITERATIONS = 30  # for the coefficients of a new image
_MIN_CELL_WEIGHT = 0.02  # in the regression of position clusters, for a cell outside the mask


@dataclass(frozen=True)
class FactorSettings:
    """The validated arguments of `Factors`."""

    image_size: Annotated[int, Range(8, 4096)]
    parts: Annotated[int, Range(2, 64)]
    looks: Annotated[int, Range(1, 4)]
    detailed_share: Fraction
    backbone: str
    layers: list[int]
    input_size: Annotated[int, Range(32, 1024)]
    pretrained: bool
    factorisation: Literal["nmf", "kmeans", "position"]
    sharpness: Annotated[float, Range(0.1, 1000)]

    def __post_init__(self) -> None:
        require_declared_types("model", self)
        if not self.layers:
            raise UserError("--model.layers is empty. Name one feature map or more.")


class FactorNetwork(AligningSegmenter):
    """Projects a backbone's D features at each position onto a basis with a row for each part.

    Args:
        settings: Every field of `FactorSettings`.

    Attributes:
        basis: [M, D], or [M - 1, D] if the last part is the remainder of the face.
    """

    basis: Tensor

    def __init__(self, **settings: Any) -> None:
        config = FactorSettings(**settings)
        super().__init__(config.parts)
        self.settings = config
        self.backbone = Backbone(config.backbone, config.layers, config.input_size)
        channel_count, has_remainder = sum(self.backbone.channels), config.detailed_share > 0
        self.register_buffer("basis", torch.zeros(config.parts - has_remainder, channel_count))
        # Regressed on the masks, as our foreground is: otherwise the background would take a factor.
        # A second channel separates the detailed regions from the remainder.
        self.foreground = nn.Conv2d(channel_count, 1 + has_remainder, 1)
        self.requires_grad_(False)

    def extract_features(self, images: Tensor) -> Tensor:
        """Returns [B, D, h, w] features of [B, 3, S, S] images."""
        features = concatenate_feature_maps(self.backbone.eval()(images))
        return features.relu() if self.settings.factorisation != "kmeans" else features

    @torch.no_grad()
    def fit(self, features: Tensor, masks: Tensor) -> None:
        """Fits the basis and the foreground regression.

        Args:
            features: [N, h, w, D].
            masks: [N, h, w, 1 or 2] the fraction of each cell that is foreground, then detail.
        """
        from sklearn.cluster import KMeans
        from sklearn.decomposition import NMF
        from sklearn.linear_model import Ridge

        part_masks, features, masks = masks[..., -1], features.flatten(0, 2), masks.flatten(0, 2)
        part_features, factor_count = features[masks[:, -1] > 0.5].numpy(), len(self.basis)
        if len(part_features) < factor_count and self.settings.factorisation != "position":
            raise UserError(
                f"Only {len(part_features)} cells of the feature maps lie on the faces' parts. "
                "Raise --model.detailed_share or --model.input_size."
            )
        seed = int(torch.randint(2**31, ()))
        if self.settings.factorisation == "nmf":
            nmf = NMF(factor_count, init="nndsvda", tol=1e-3, max_iter=400, random_state=seed)
            basis = nmf.fit(part_features).components_
        elif self.settings.factorisation == "position":
            labels = _cluster_positions(part_masks, factor_count).flatten(0, 1).numpy()
            weights = (masks[:, -1] + _MIN_CELL_WEIGHT).numpy()
            basis = Ridge(0.1, fit_intercept=False).fit(features.numpy(), labels, weights).coef_
        else:
            clustering = KMeans(factor_count, n_init=4, random_state=seed)
            basis = clustering.fit(part_features).cluster_centers_
        self.basis.copy_(torch.from_numpy(basis))
        ridge = Ridge(alpha=0.1).fit(features.numpy(), masks.numpy())
        self.foreground.weight.copy_(torch.from_numpy(ridge.coef_).view_as(self.foreground.weight))
        cast(Tensor, self.foreground.bias).copy_(torch.from_numpy(ridge.intercept_))

    def compute_part_maps(self, images: Tensor) -> Tensor:
        features = self.extract_features(images)
        scores = torch.cat([self._compute_affinity(features), self.foreground(features)], 1)
        scores = functional.interpolate(scores, images.shape[2:], mode="bicubic")
        affinity, mask_scores = scores.tensor_split([len(self.basis)], 1)
        foreground, detail = (20 * (mask_scores - 0.5)).sigmoid().tensor_split([1], 1)
        maps = (self.settings.sharpness * affinity).softmax(1)
        if self.settings.detailed_share:
            maps = torch.cat([maps * detail, 1 - detail], 1)
        return foreground * maps

    def _compute_affinity(self, features: Tensor) -> Tensor:
        """Returns the [B, M, h, w] score of each position for each row of the basis."""
        if self.settings.factorisation == "kmeans":
            offsets = self.basis.square().sum(1)[:, None, None] / 2
            return torch.einsum("bdhw,md->bmhw", features, self.basis) - offsets
        if self.settings.factorisation == "position":
            return torch.einsum("bdhw,md->bmhw", features, self.basis)
        basis = functional.normalize(self.basis)
        gram, products = basis @ basis.T, torch.einsum("bdhw,md->bmhw", features, basis)
        coefficients = products
        for _ in range(_NMF_ITERATIONS):  # Lee and Seung's update, with the basis frozen
            denominator = torch.einsum("bmhw,mn->bnhw", coefficients, gram) + 1e-9
            coefficients = coefficients * products / denominator
        return coefficients


def _cluster_positions(masks: Tensor, cluster_count: int) -> Tensor:
    """Runs K-means on the cells of [N, h, w] masks: on their mean, then within each.

    Returns:
        One-hot assignments of shape [N, h * w, cluster_count].
    """
    positions = compute_pixel_centres(masks.shape[-1]) * torch.tensor(AXIS_WEIGHTS)
    weights = masks.flatten(1)
    assignment = kmeans.cluster_points(positions, weights.mean(0), cluster_count, restart_count=16)
    assignments = assignment.expand(len(weights), -1, -1)
    return kmeans.refine_assignment(positions, weights, assignments, iterations=4)
