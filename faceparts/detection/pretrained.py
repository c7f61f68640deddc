"""Loads the shipped detector for inference, and converts images to its input."""

from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from faceparts.detection.network import Detector
from faceparts.nn.layers import convert_to_channels_last

WEIGHTS_PATH = Path(__file__).parent.parent / "weights" / "detector.pt"

Module = TypeVar("Module", bound=nn.Module)


@cache
def load_detector(device: torch.device) -> Detector:
    """Returns the shipped networks on `device`."""
    return load_frozen(Detector, WEIGHTS_PATH, device)


def load_frozen(module_class: type[Module], path: Path, device: torch.device) -> Module:
    """Builds a module with the weights in `path`, frozen and with its batch norms folded."""
    with torch.device("meta"):  # initializing weights would advance the caller's random state
        module = module_class()
    with torch.inference_mode(False):
        state = torch.load(path, "cpu", weights_only=True)
        module.load_state_dict(state, assign=True)
        _fold_batch_norms(module.float().eval())
        convert_to_channels_last(module)
        return module.requires_grad_(False).to(device)


def _fold_batch_norms(module: nn.Module) -> None:
    for layers in [child for child in module.modules() if isinstance(child, nn.Sequential)]:
        for index, (layer, next_layer) in enumerate(pairwise(list(layers))):
            if isinstance(layer, nn.Conv2d) and isinstance(next_layer, nn.BatchNorm2d):
                layers[index] = fuse_conv_bn_eval(layer, next_layer)
                layers[index + 1] = nn.Identity()
            elif isinstance(layer, nn.Linear) and isinstance(next_layer, nn.BatchNorm1d):
                layers[index] = fuse_linear_bn_eval(layer, next_layer)
                layers[index + 1] = nn.Identity()
            elif isinstance(next_layer, nn.ReLU):
                next_layer.inplace = True


def convert_pixels(pixels: np.ndarray, device: torch.device) -> Tensor:
    """Converts [B, H, W, 3] uint8 to [B, 3, H, W] float32 in [0, 1] on `device`."""
    return torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).float().div_(255)
