"""Autocasts to bf16 where the hardware supports it. Emulated bf16 is slower than float32."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn


def has_fast_bf16(device: torch.device) -> bool:
    """Returns whether the device has native bf16 arithmetic, and FACEPARTS_BF16 is not 0."""
    if os.environ.get("FACEPARTS_BF16") == "0":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Private, since the oldest supported torch lacks the public torch.cpu.get_capabilities.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast_if_training(module: nn.Module, like: Tensor) -> AbstractContextManager[Any]:
    """As `autocast_if_supported`, but only while `module` is in training mode."""
    return autocast_if_supported(like) if module.training else nullcontext()


def autocast_if_supported(like: Tensor) -> AbstractContextManager[Any]:
    """Autocasts to bf16 if `like` is float32 and on a device with native bf16."""
    if like.dtype == torch.float32 and has_fast_bf16(like.device):
        return torch.autocast(like.device.type, torch.bfloat16)
    return nullcontext()
