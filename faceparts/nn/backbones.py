"""Pretrained image backbones, by their timm names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.errors import UnavailableError, UserError
from faceparts.nn.modes import evaluation_mode


class Backbone(nn.Module):
    """Extracts feature maps from a timm model, with the preprocessing that its weights expect.

    It starts with random weights, which a checkpoint or `download` replaces, so that opening a
    checkpoint needs no network access. The preprocessing is stored with the weights.

    Args:
        name: A timm model's name, with or without a pretrained tag.
        layers: Indices of the model's feature maps. A negative index counts from the last.
        input_size: The side of the model's input, in pixels. Images are resized to it.

    Attributes:
        channels: The channel count of each feature map that `forward` returns.
        mean: [3, 1, 1] input normalization.
        std: [3, 1, 1] input normalization.
        content_size: The side that the image fills within the input. A transformer ignores pixels
            beyond its last whole patch, so there it is a multiple of the patch size.
    """

    mean: Tensor
    std: Tensor
    content_size: Tensor

    def __init__(self, name: str, layers: Sequence[int], input_size: int) -> None:
        super().__init__()
        self.name, self.layers, self.input_size = name, list(layers), input_size
        self._config = _get_pretrained_config(name)
        try:
            self.model = self._create_model(pretrained=False)
            self._is_nhwc = getattr(self.model, "output_fmt", None) == "NHWC"
            self._content_size = _compute_content_size(self.model, input_size)
            self.register_buffer("mean", torch.tensor(self._config.mean).float()[:, None, None])
            self.register_buffer("std", torch.tensor(self._config.std).float()[:, None, None])
            # A float, since weight averaging truncates integer buffers.
            self.register_buffer("content_size", torch.tensor(float(self._content_size)))
            self.channels = self._measure_channels()
        except MemoryError:
            raise
        except Exception as error:  # each model family rejects a configuration with its own type
            raise UserError(
                f"The backbone {name} cannot give the feature maps {self.layers} of a "
                f"{input_size} px input; its native size is {self._config.input_size[-1]} px "
                f"({_describe_error(error)})."
            ) from None
        self.register_load_state_dict_post_hook(_read_content_size)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Returns [B, C, h, w] maps, shallowest first, of [B, 3, S, S] images from 0 to 1."""
        images = functional.interpolate(images, self._content_size, mode="bilinear", antialias=True)
        if padding := self.input_size - self._content_size:
            images = functional.pad(images, (0, padding, 0, padding))
        inputs = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return [maps.permute(0, 3, 1, 2) if self._is_nhwc else maps for maps in self.model(inputs)]

    def download(self) -> None:
        """Loads the pretrained weights, from the local cache if they are there."""
        if not self._config.has_weights:
            raise UserError(
                f"timm has no pretrained weights for {self.name}. Choose another backbone, or set "
                "--model.pretrained false."
            )
        try:
            pretrained_model = self._create_model(pretrained=True)
        except Exception as error:  # the hub's client raises many types
            raise UnavailableError(
                f"The backbone {self.name} is not cached and could not be downloaded, or its "
                f"weights do not fit {self.input_size} px ({_describe_error(error)}). Run once "
                "with access to huggingface.co."
            ) from None
        self.model.load_state_dict(pretrained_model.state_dict())

    def freeze_stem(self) -> None:
        """Stops training the first two layers, or as many of them as precede the first stage."""
        model = getattr(self.model, "model", self.model)  # timm wraps a transformer whole
        first_stage = self.model.feature_info.module_name(0)
        # timm flattens some models, so that `stages.0` becomes the child `stages_0`.
        stage_names = first_stage.partition(".")[0], first_stage.replace(".", "_")
        for name, layer in list(model.named_children())[:2]:
            if name in stage_names:
                break
            layer.requires_grad_(False)

    def _create_model(self, pretrained: bool) -> Any:
        import timm

        options = {"img_size": self.input_size} if self._config.fixed_input_size else {}
        return timm.create_model(
            self.name, pretrained, features_only=True, out_indices=self.layers, **options
        )

    def _measure_channels(self) -> list[int]:
        """Runs one image, so that an unusable configuration fails now and not during training."""
        with evaluation_mode(self):
            shapes = [list(maps.shape) for maps in self(torch.zeros(1, 3, 8, 8))]
        channels = [shape[1] for shape in shapes if len(shape) == 4 and shape[2] == shape[3]]
        if sorted(channels) != sorted(self.model.feature_info.channels()):
            raise ValueError(f"its outputs {shapes} are not square [B, C, H, W] maps")
        return channels


def _get_pretrained_config(name: str) -> Any:
    import timm  # imported here, since it takes seconds and most runs need no backbone

    # Only timm's own registry: a name such as hf-hub:x would fetch whatever it points to.
    if ":" in name or "/" in name or not timm.is_model(name):
        raise UserError(
            f"--model.backbone or --model.trunk is {name!r}, which is not a timm model's "
            "name, such as resnet18.a1_in1k."
        )
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise UserError(f"--model.backbone or --model.trunk is {name!r}: {error}") from None


def _compute_content_size(model: nn.Module, input_size: int) -> int:
    from timm.layers import PatchEmbed

    for layer in model.modules():
        if isinstance(layer, PatchEmbed) and not getattr(layer, "dynamic_img_pad", False):
            return input_size - input_size % int(layer.patch_size[0])
    return input_size


def _read_content_size(backbone: Backbone, incompatible_keys: Any) -> None:
    """Copies the loaded size to a Python integer, since reading a buffer synchronizes with a GPU."""
    backbone._content_size = round(float(backbone.content_size))


def _describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"


def concatenate_feature_maps(feature_maps: list[Tensor]) -> Tensor:
    """Concatenates maps at the first one's resolution, each at unit length so that none dominates."""
    size = feature_maps[0].shape[2:]
    resized = (functional.interpolate(maps, size, mode="bilinear") for maps in feature_maps)
    return torch.cat([functional.normalize(maps) for maps in resized], 1)
