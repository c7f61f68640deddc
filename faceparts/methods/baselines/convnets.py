"""CNN, FIP, RL and MTL+RL: one convolutional trunk under three objectives (MVP, Sec. 3.1)."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from torch import Tensor, nn

from faceparts.errors import Range, require_declared_types, require_image_size
from faceparts.geometry import VIEWS
from faceparts.methods.image_likelihood import get_output_size
from faceparts.methods.settings import Fraction, LearningRate
from faceparts.nn.trunks import build_trunk
from faceparts.types import get_channel_count

EMBEDDING_SIZE = 512


@dataclass(frozen=True)
class ConvNetSettings:
    """The validated arguments of `ConvNet`."""

    image_size: Annotated[int, Range(16, 128)]
    colour: bool
    backbone: str | None
    pretrained: bool
    objective: Literal["identity", "frontal", "every_view"]
    identity_sharpness: Annotated[float, Range(0.1, 100)]
    identity_margin: Fraction
    learning_rate: LearningRate
    weight_decay: Annotated[float, Range(0, 10)]

    def __post_init__(self) -> None:
        require_declared_types("model", self)
        require_image_size(self.image_size)


class ConvNetwork(nn.Module):
    """A trunk with a linear image decoder for no view, the frontal view, or every view.

    Args:
        settings: Every field of `ConvNetSettings`.
    """

    main_layer = "features"

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = config = ConvNetSettings(**settings)
        channel_count = get_channel_count(config)
        self.trunk = build_trunk(config.image_size, channel_count, config.backbone, EMBEDDING_SIZE)
        self.output_size = get_output_size(config)
        self.pixel_count = channel_count * self.output_size**2
        head_count = {"identity": 0, "frontal": 1, "every_view": len(VIEWS)}[config.objective]
        self.heads = nn.ModuleList(
            nn.Linear(EMBEDDING_SIZE, self.pixel_count) for _ in range(head_count)
        )

    def forward(self, images: Tensor) -> Tensor:
        """Returns the [B, EMBEDDING_SIZE] embeddings of [B, C, S, S] images."""
        embeddings: Tensor = self.trunk(images)
        return embeddings

    def decode(self, embeddings: Tensor, view_indices: Tensor | None = None) -> Tensor:
        """Returns [B, pixels] images in the views at the [B] indices of `VIEWS`, or frontal ones."""
        activations = embeddings.relu()
        if view_indices is None:
            frontal: Tensor = self.heads[len(self.heads) // 2](activations)
            return frontal
        if not activations.is_cpu:  # grouping by view would synchronize to read the group sizes
            all_views = torch.stack([head(activations) for head in self.heads])
            rows = torch.arange(len(view_indices), device=view_indices.device)
            return all_views[view_indices, rows]
        order = view_indices.argsort(stable=True)
        groups = activations[order].split(view_indices.bincount(minlength=len(self.heads)).tolist())
        outputs = [head(group) for head, group in zip(self.heads, groups, strict=True)]
        return torch.cat(outputs)[order.argsort()]

    def extract_features(self, images: Tensor) -> dict[str, Tensor]:
        """Returns `features`, those of CNN, FIP and MTL+RL, and RL's frontal `image` if it has one."""
        embeddings = self(images)
        return {"features": embeddings} | ({"image": self.decode(embeddings)} if self.heads else {})
