"""Layers that the methods and the probes share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_LIBRARY_PACKAGES = ("faceparts", "timm", "torch", "torchvision")


class OneDNNLinear(nn.Linear):
    """An `nn.Linear` that uses oneDNN on a CPU when no gradient is needed.

    On AMD's processors torch's default, MKL, is half as fast in float32. With this class, MVP's
    search for view codes takes a third less time there.
    """

    def forward(self, features: Tensor) -> Tensor:
        needs_default_kernel = (
            torch.is_grad_enabled()
            or torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or torch.is_autocast_enabled("cpu")
            or not (features.is_cpu and features.dtype == torch.float32 and _HAS_ONEDNN)
        )
        if needs_default_kernel:
            return super().forward(features)
        return super().forward(features.to_mkldnn()).to_dense()


class ImageConv2d(nn.Conv2d):
    """A convolution of an image's channels, which ignores autocast while it trains on a CPU.

    With so few channels, oneDNN's bf16 weight gradient is no faster, and beside another process it
    can take hundreds of times as long.
    """

    def forward(self, images: Tensor) -> Tensor:
        if not (self.training and images.is_cpu):
            return super().forward(images)
        with torch.autocast("cpu", enabled=False):
            features = super().forward(images.to(self.weight.dtype))
        is_autocast = torch.is_autocast_enabled("cpu")
        return features.to(torch.get_autocast_dtype("cpu")) if is_autocast else features


def build_conv_block(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1
) -> nn.Sequential:
    """Builds a convolution, a batch norm and a ReLU, which divide the input's side by `stride`."""
    padding = (kernel - stride + 1) // 2
    layer_class = ImageConv2d if in_channels <= 3 else nn.Conv2d
    layer = layer_class(in_channels, out_channels, kernel, stride, padding, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.ReLU())


class ResidualBlock(nn.Module):
    """ResNet's basic block, whose shortcut is a convolution if the shape changes."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *build_conv_block(in_channels, out_channels, stride=stride),
            *build_conv_block(out_channels, out_channels)[:2],
        )
        keeps_shape = in_channels == out_channels and stride == 1
        self.shortcut = (
            nn.Identity() if keeps_shape else nn.Conv2d(in_channels, out_channels, stride, stride)
        )

    def forward(self, features: Tensor) -> Tensor:
        total: Tensor = self.residual(features) + self.shortcut(features)
        return total.relu_()


def is_library_layer(layer: nn.Module) -> bool:
    """Returns whether the layer's class is this package's or a dependency's, and not a user's."""
    return type(layer).__module__.partition(".")[0] in _LIBRARY_PACKAGES


def convert_to_channels_last(module: nn.Module) -> None:
    """Converts the module in place to the memory format in which convolutions run fastest."""
    module.to(memory_format=torch.channels_last)


class CosFaceLoss(nn.Module):
    """A softmax over the cosines between an embedding and each class's weights (Wang et al., 2018).

    Args:
        embedding_size: D.
        class_count: The number of identities.
        scale: Multiplies the cosines.
        margin: Is subtracted from the true class's cosine.
    """

    def __init__(self, embedding_size: int, class_count: int, scale: float, margin: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(class_count, embedding_size) / embedding_size**0.5)
        self.scale, self.margin = scale, margin

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Returns the mean cross-entropy of [B, D] embeddings with [B] class indices."""
        cosines = functional.normalize(embeddings) @ functional.normalize(self.weight).T
        cosines = cosines - self.margin * functional.one_hot(labels, len(self.weight))
        return functional.cross_entropy(self.scale * cosines, labels)
