"""The student: a U-Net with heads for the parts, the dense subparts and the keypoints."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.nn.filters import cache_constant, compute_pixel_centres
from faceparts.nn.layers import build_conv_block, convert_to_channels_last
from faceparts.nn.muon import is_matrix

# Both eyes are one class, since they look alike. A further logit gives an eye pixel's side.
BACKGROUND, EYE, NOSE, MOUTH, SKIN = range(5)
CLUSTER_COUNTS = (24, 24, 16, 24, 64)  # of each class
CLASS_COUNT = len(CLUSTER_COUNTS)
ENCODER_WIDTHS, _DECODER_WIDTHS = (16, 32, 64, 96), (64, 48, 32)


class Student(nn.Module):
    """Maps [B, 3, S, S] images from 0 to 1 to the [B, 32, S / 2, S / 2] input of its heads.

    Args:
        point_count: P. With 0 there is no `point_head`.

    Attributes:
        part_head: Gives the class logits, and then the side logit, which is positive for the eye
            on the image's right.
        cluster_head: Gives the logits of the clusters, class by class, from channels-last features.
        point_head: Gives the [B, P, S / 4, S / 4] logits of each keypoint's position.
    """

    def __init__(self, point_count: int = 0) -> None:
        super().__init__()
        self.down = nn.ModuleList([build_conv_block(3, ENCODER_WIDTHS[0], 4, 2)])
        for inputs, outputs in pairwise(ENCODER_WIDTHS):
            blocks = build_conv_block(inputs, outputs, stride=2), build_conv_block(outputs, outputs)
            self.down.append(nn.Sequential(*blocks))
        deepest = ENCODER_WIDTHS[-1]
        self.context = nn.Sequential(*(build_conv_block(deepest, deepest) for _ in range(2)))
        self.reduce = nn.ModuleList(
            nn.Conv2d(inputs, outputs, 1)
            for inputs, outputs in pairwise((deepest, *_DECODER_WIDTHS))
        )
        self.lateral = nn.ModuleList(
            nn.Conv2d(inputs, outputs, 1)
            for inputs, outputs in zip(ENCODER_WIDTHS[-2::-1], _DECODER_WIDTHS, strict=True)
        )
        self.up = nn.ModuleList(build_conv_block(width, width) for width in _DECODER_WIDTHS)
        self.part_head = nn.Conv2d(_DECODER_WIDTHS[-1], CLASS_COUNT + 1, 1)
        self.cluster_head = nn.Linear(_DECODER_WIDTHS[-1], sum(CLUSTER_COUNTS))
        self.point_head: nn.Module | None = None
        if point_count:
            width = _DECODER_WIDTHS[-1]
            self.point_head = nn.Sequential(
                build_conv_block(width, width, stride=2), nn.Conv2d(width, point_count, 1)
            )
        convert_to_channels_last(self)

    def forward(self, images: Tensor, residuals: Mapping[int, Tensor] | None = None) -> Tensor:
        """Each of `residuals` is added to the output of the encoder block with that index."""
        # The statistics come from the crop's centre, so that the background does not affect them.
        margin = images.shape[-1] // 4
        centre = images[..., margin:-margin, margin:-margin]
        mean, variance = centre.mean((2, 3), keepdim=True), centre.var((1, 2, 3), keepdim=True)
        features = (images - mean) / ((variance + 1e-8).sqrt() + 0.03)
        features, levels = features.contiguous(memory_format=torch.channels_last), []
        for index, block in enumerate(self.down):
            features = block(features)
            if residuals and index in residuals:
                features = features + residuals[index]
            levels.append(features)
        features = features + self.context(features)
        for reduce, lateral, block, skip in zip(
            self.reduce, self.lateral, self.up, levels[-2::-1], strict=True
        ):
            upsampled = functional.interpolate(reduce(features), scale_factor=2)
            features = block(upsampled + lateral(skip))
        return features

    def build_parameter_groups(
        self, learning_rate: float, weight_decay: float
    ) -> list[dict[str, Any]]:
        """Returns the hidden layers' weight matrices, which suit Muon, and then the other parameters."""
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in self.named_parameters():
            is_hidden_matrix = is_matrix(parameter) and "head" not in name
            (matrices if is_hidden_matrix else others).append(parameter)
        return [
            {"params": matrices, "lr": learning_rate, "weight_decay": weight_decay},
            {"params": others, "lr": learning_rate},
        ]

    @torch.no_grad()
    def label_subparts(self, image: Tensor, labels: Tensor) -> Tensor:
        """Splits each part of one face into its dense subparts.

        Args:
            image: [3, S, S] the crop.
            labels: [H, H] its part labels from 0 to 5, at any resolution.

        Returns:
            [H, H] uint8 on the CPU: 0 for the background, 1 to 24 and 25 to 48 for the eyes, 49 to
            64 for the nose, 65 to 88 for the mouth, and 89 to 152 for the rest of the face.
        """
        features = self(image[None].to(self.cluster_head.weight))
        logits = self.cluster_head(features.movedim(1, 3)).cpu().split(CLUSTER_COUNTS, 3)
        subpart_labels, first_label = torch.zeros(labels.shape, dtype=torch.uint8), 1
        for part_label, class_index in enumerate((EYE, EYE, NOSE, MOUTH, SKIN), 1):
            class_logits = logits[class_index].movedim(3, 1)
            upsampled = functional.interpolate(class_logits, len(labels), mode="bilinear")
            is_part = labels == part_label
            clusters = upsampled[0].movedim(0, 2)[is_part].argmax(1)
            subpart_labels[is_part] = (first_label + clusters).byte()
            first_label += CLUSTER_COUNTS[class_index]
        return subpart_labels


_get_pixel_centres = cache_constant(compute_pixel_centres)


def compute_expected_positions(heatmaps: Tensor) -> Tensor:
    """Returns [B, P, 2] x and y from -1 to 1: the mean under the softmax of [B, P, h, h] logits."""
    pixels = _get_pixel_centres(heatmaps.shape[-1], heatmaps.device).to(heatmaps.dtype)
    return heatmaps.flatten(2).softmax(-1) @ pixels
