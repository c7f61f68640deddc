"""Adds a backbone's preprocessing to weights of formats 1 and 2, which did not store it."""

import torch
from torch import Tensor

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def add_preprocessing(
    weights: dict[str, Tensor], prefix: str, input_size: int
) -> dict[str, Tensor]:
    """Returns `weights` with the preprocessing of the backbone at `prefix`, if there is one.

    Those formats gave every backbone ImageNet's normalization, and an image that filled its input.
    """
    if not any(key.startswith(f"{prefix}.model.") for key in weights):
        return weights
    return weights | {
        f"{prefix}.mean": torch.tensor(_IMAGENET_MEAN)[:, None, None],
        f"{prefix}.std": torch.tensor(_IMAGENET_STD)[:, None, None],
        f"{prefix}.content_size": torch.tensor(float(input_size)),
    }
