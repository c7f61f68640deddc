"""A linear baseline on CFP's ten folds: `python -m benchmarks.cfp --root DIR`.

The features of a frozen DINOv2 are computed once, so that every setting can be fitted on each fold's
training people and chosen on its validation people. `faceparts reproduce cfp-dinov2` has the trained models.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from jsonargparse import auto_cli
from torch import Tensor
from torch.nn import functional

from benchmarks.measure import print_header, print_row
from faceparts.data.crops import FaceCropDataset
from faceparts.data.pairs import PairsDataModule
from faceparts.data.readers import cfp
from faceparts.data.readers.layout import Selection
from faceparts.evaluation.recognition import extract_pixel_features
from faceparts.evaluation.verification import compute_accuracy
from faceparts.methods.feature_cache import FeatureCache
from faceparts.methods.mvp.extensions.half_face import mirror_left_facing
from faceparts.nn.frozen_trunk import PooledBackbone
from faceparts.types import convert_to_floats

_BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"
_PCA_COMPONENT_COUNT = 800
_LDA_COMPONENT_COUNTS, _CCA_COMPONENT_COUNT = (16, 24, 32), 128
_LDA_SHRINKAGES, _CCA_SHRINKAGES = (0.1, 0.5), (0.3, 1.5)


@torch.no_grad()
def extract_features(crops: FaceCropDataset) -> dict[str, Tensor]:
    """Returns the [N, D] features of the control and of DINOv2, with profiles facing right."""
    pooled_backbone = PooledBackbone(_BACKBONE).eval()
    pooled_backbone.backbone.download()
    cache, pixels, features = FeatureCache(pooled_backbone, torch.device("cpu")), [], []
    for rows in torch.arange(len(crops.yaw)).split(128):
        batch = convert_to_floats(crops.image_store.load_images(rows.numpy()))
        images = mirror_left_facing(batch["image"], torch.from_numpy(crops.yaw)[rows])
        features.append(cache.load_features(images).flatten(1))
        pixels.append(extract_pixel_features(images))
    return {"Control: pixels": torch.cat(pixels), "Frozen DINOv2": torch.cat(features)}


def project_with_pca(features: Tensor, is_profile: Tensor, is_training: Tensor) -> Tensor:
    """Standardizes each view's features, and projects them. Both are fitted on the training rows."""
    standardized = torch.empty_like(features)
    for is_in_view in (is_profile, ~is_profile):
        fitted = features[is_in_view & is_training]
        mean = fitted.mean(0)
        standardized[is_in_view] = (features[is_in_view] - mean) * (
            (fitted - mean).square().mean(0).rsqrt()
        )
    fitted = standardized[is_training]
    components: Tensor = torch.svd_lowrank(fitted, min(_PCA_COMPONENT_COUNT, *fitted.shape), 1)[2]
    return standardized @ components


def _compute_whitening(residuals: Tensor, shrinkage: float) -> Tensor:
    covariance = residuals.T @ residuals / len(residuals)
    covariance += shrinkage * covariance.diag().mean() * torch.eye(len(covariance))
    whitening: Tensor = torch.linalg.cholesky(covariance).inverse().T
    return whitening


def generate_embeddings(
    features: Tensor, person: Tensor, is_profile: Tensor, is_training: Tensor
) -> Iterator[Tensor]:
    """Yields [N, ...] unit embeddings: by LDA, by CCA between the two views, and by both."""
    person_indices = person[is_training].unique(return_inverse=True)[1]
    membership, fitted = functional.one_hot(person_indices).float(), features[is_training]
    view_masks = [~is_profile[is_training], is_profile[is_training]]
    view_means = [functional.normalize(membership[m].T, p=1) @ fitted[m] for m in view_masks]

    means, lda_embeddings = (view_means[0] + view_means[1]) / 2, []
    for shrinkage in _LDA_SHRINKAGES:
        whitening = _compute_whitening(fitted - means[person_indices], shrinkage)
        directions = torch.linalg.svd(means @ whitening, full_matrices=False).Vh.T
        lda_embeddings += [
            functional.normalize(features @ (whitening @ directions[:, :count]))
            for count in _LDA_COMPONENT_COUNTS
        ]
    yield from lda_embeddings

    for shrinkage in _CCA_SHRINKAGES:
        frontal, profile = (_compute_whitening(fitted[mask], shrinkage) for mask in view_masks)
        left, correlations, right = torch.linalg.svd(
            (view_means[0] @ frontal).T @ (view_means[1] @ profile)
        )
        projections = [
            features @ (directions * correlations**2)[:, :_CCA_COMPONENT_COUNT]
            for directions in (frontal @ left, profile @ right.T)
        ]
        cca = functional.normalize(torch.where(is_profile[:, None], *projections[::-1]))
        yield cca
        yield from (functional.normalize(torch.cat([cca, lda], 1)) for lda in lda_embeddings)


def print_accuracy_by_fold(root: Path, image_size: int = 176) -> None:
    """Prints a Markdown table of the accuracy on the frontal-profile pairs, in percent.

    Args:
        root: CFP's directory.
        image_size: The crops' side, in pixels.
    """
    torch.manual_seed(0)
    crops = PairsDataModule(dataset="cfp", root=str(root), image_size=image_size, colour=True).crops
    person, is_profile = torch.from_numpy(crops.person), torch.from_numpy(crops.yaw != 0)
    row_by_file = {record.file: row for row, record in enumerate(crops.records)}
    features_by_method, accuracies = extract_features(crops), []
    print_header("Verification on CFP with frozen features", "Fold", *features_by_method)
    for fold in range(1, 11):
        listed = cfp.read(root, Selection("views", fold=fold)).pairs["verification_fp"]
        validation_pairs, test_pairs = (
            torch.tensor([[row_by_file[file] for file in pair] for pair in listed[split]])
            for split in ("val", "test")
        )
        is_training = ~torch.isin(person, person[torch.cat([validation_pairs, test_pairs])])
        fold_accuracies = []
        for features in features_by_method.values():
            reduced = project_with_pca(features, is_profile, is_training)
            candidates = list(generate_embeddings(reduced, person, is_profile, is_training))
            fold_accuracies.append(
                compute_accuracy(candidates, person, validation_pairs, test_pairs)
            )
        print_row(fold, *fold_accuracies)
        accuracies.append(fold_accuracies)
    print_row("Mean", *np.mean(accuracies, 0).tolist())
    print_row("Standard deviation", *np.std(accuracies, 0, ddof=1).tolist())


if __name__ == "__main__":
    auto_cli(print_accuracy_by_fold, as_positional=False)
