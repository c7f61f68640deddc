"""The frozen ViT's features, and their linear projections: a PCA, and an LDA on mean-face cells."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.dense.maps import flatten_pixels
from faceparts.nn.backbones import Backbone, concatenate_feature_maps
from faceparts.nn.filters import compute_pixel_centres
from faceparts.nn.precision import autocast_if_supported

_PCA_SIZE, _PCA_IMAGE_COUNT, _POSITIONAL_RANK = 192, 128, 8
_FEATURE_SCALE = 15.0  # gives DINOv2's principal components about unit variance
_LDA_SIZE = 48
_CELL_PITCH, _RESIDUAL_SIGMA = 1 / 16, 0.12  # in the crop's frame, which is 2 wide


class _NormalizedBlocks(nn.Module):
    """As timm's `features_only`, which cannot apply the final layer norm to each block's output."""

    def __init__(self, model: Any, layers: list[int]) -> None:
        from timm.models import FeatureInfo

        super().__init__()
        self.model, self.layers = model, layers
        self.feature_info = FeatureInfo(model.feature_info, tuple(layers))

    def forward(self, images: Tensor) -> Any:
        return self.model.forward_intermediates(
            images, indices=self.layers, norm=True, stop_early=True, intermediates_only=True
        )


class NormalizedBackbone(Backbone):
    """A vision transformer whose final layer norm is applied to each selected block's output."""

    def _create_model(self, pretrained: bool) -> Any:
        import timm

        model = timm.create_model(self.name, pretrained, img_size=self.input_size)
        return _NormalizedBlocks(model, self.layers)


@torch.no_grad()
def extract_features(backbone: Backbone, images: Tensor) -> Tensor:
    """Returns the [N, D, h, w] principal components of the tokens of [N, 3, S, S] uint8 images.

    The directions that encode a token's position are removed. They are the principal directions of
    the mean tokens of noise images. With them, a profile's cheek would be classified as a nose.
    """
    first_tokens = extract_tokens(backbone, images[:_PCA_IMAGE_COUNT])
    sample = flatten_pixels(first_tokens)[::3]
    mean = sample.mean(0)
    basis = torch.linalg.eigh(torch.cov(sample.T)).eigenvectors[:, -_PCA_SIZE:]
    noise = [extract_tokens(backbone, 255 * torch.rand(2, 3, side, side)) for side in (224, 56)]
    positional = project_maps(torch.cat(noise), mean, basis).mean(0).flatten(1)
    directions = torch.linalg.eigh(torch.cov(positional)).eigenvectors[:, :-_POSITIONAL_RANK]
    basis = _FEATURE_SCALE * basis @ directions
    features = [project_maps(first_tokens, mean, basis)]
    for batch in images.split(_PCA_IMAGE_COUNT)[1:]:
        features.append(project_maps(extract_tokens(backbone, batch), mean, basis))
    return torch.cat(features)


def extract_tokens(backbone: Backbone, images: Tensor) -> Tensor:
    """Returns the blocks' tokens on the CPU, each block's at unit length, for images from 0 to 255."""
    tokens = []
    for batch in images.split(2 if backbone.mean.is_cpu else 32):  # to fit a CPU's cache
        batch = batch.to(backbone.mean.device) / 255
        batch = functional.interpolate(batch, backbone.input_size, mode="bicubic")
        with autocast_if_supported(batch):
            blocks = backbone(batch)
        tokens.append(concatenate_feature_maps([block.float() for block in blocks]).cpu())
    return torch.cat(tokens)


def project_maps(maps: Tensor, mean: Tensor, basis: Tensor) -> Tensor:
    """Projects the channels of [N, D, h, w] maps, less their [D] `mean`, on a [D, E] `basis`."""
    return (maps.permute(0, 2, 3, 1) @ basis).sub_(mean @ basis).permute(0, 3, 1, 2)


def compute_mean_face_coordinates(positions: Tensor, mean_positions: Tensor, size: int) -> Tensor:
    """Returns [N, 2, size, size] each pixel's (u, v) on the mean face.

    It is an affine fit from the [N, K, 2] subpart `positions` to the [K, 2] `mean_positions`, plus
    the fit's residuals under a Gaussian.
    """
    pixels, coordinates = compute_pixel_centres(size), []
    for batch in positions.split(32):
        source = functional.pad(batch, (0, 1), value=1)
        transforms = torch.linalg.solve(source.mT @ source, source.mT @ mean_positions)
        exponents = -torch.cdist(pixels[None], batch).square() / (2 * _RESIDUAL_SIGMA**2)
        weights = exponents.clamp(min=-30).exp()
        residuals = weights @ (mean_positions - source @ transforms)
        residuals /= weights.sum(-1, keepdim=True) + 1e-3
        coordinates.append(functional.pad(pixels, (0, 1), value=1) @ transforms + residuals)
    return torch.cat(coordinates).mT.unflatten(2, (size, size))


def assign_cells(coordinates: Tensor, is_face: Tensor) -> Tensor:
    """Returns [N, h, w] indices of cells of (|u|, v), which are four times as wide off the face."""
    pitch = torch.where(is_face, _CELL_PITCH, 4 * _CELL_PITCH)
    column, row = (
        (coordinates[:, 0].abs() / pitch).long(),
        ((coordinates[:, 1] + 4) / pitch).long(),
    )
    return (row * 256 + column) * 2 + is_face


def compute_lda_embeddings(features: Tensor, is_fitted: Tensor, classes: Tensor) -> Tensor:
    """Returns [N, E, h, w] embeddings by a linear discriminant analysis.

    Args:
        features: [N, D, h, w].
        is_fitted: [N] true for the n faces that it is fitted to.
        classes: [n, h, w] any integers.
    """
    rows, classes = flatten_pixels(features[is_fitted]), classes.flatten()
    _, classes, counts = classes.unique(return_inverse=True, return_counts=True)
    mean, counts = rows.mean(0), counts[:, None]
    means = torch.zeros(len(counts), len(mean)).index_add_(0, classes, rows) / counts - mean
    between = (means * counts).T @ means / len(rows)
    within = rows.T @ rows / len(rows) - mean.outer(mean) - between
    values, vectors = torch.linalg.eigh(within)
    whitening = vectors / (values.relu() + 1e-3 * values.mean()).sqrt()
    directions = torch.linalg.eigh(whitening.T @ between @ whitening).eigenvectors
    return project_maps(features, mean, whitening @ directions[:, -_LDA_SIZE:])
