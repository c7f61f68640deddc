"""The types that the layers exchange: batches, results, and the protocols that a method implements."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, NamedTuple, NotRequired, Protocol, Self, TypedDict, runtime_checkable

import torch
from torch import Tensor

from faceparts.errors import UserError

Number = float | Tensor  # a scalar tensor where it changes between the replays of a CUDA graph
POINT_COUNT = 10  # as the literature on unsupervised landmark discovery reports
_IMAGE_KEYS = ("image", "foreground", "mask", "target", "source", "frontal")


class Faces(TypedDict):
    """A batch of crops. A label that the data lack is a missing key, and one that only some faces
    lack is NaN for those.

    A set of L landmarks other than 5 or 68 has the key `landmarks_<L>`. A hidden landmark is NaN.
    """

    image: Tensor  # [B, C, H, W] from 0 to 1
    row: Tensor  # [B] index in the cache
    person: Tensor  # [B]
    foreground: NotRequired[Tensor]  # [B, H, W] for training: the mask, or else an estimate
    mask: NotRequired[Tensor]  # [B, H, W] for scoring: the true mask
    part_mask: NotRequired[Tensor]  # [B, H, W] for scoring: class numbers; -1 if the face has none
    landmarks_5: NotRequired[Tensor]  # [B, 5, 2] x and y in pixels of the crop
    landmarks_68: NotRequired[Tensor]
    yaw: NotRequired[Tensor]  # [B] degrees
    gallery: NotRequired[Tensor]  # [B] true for each person's one gallery image
    neutral: NotRequired[Tensor]  # [B] true under the neutral light


class Pairs(TypedDict):
    """A batch of inputs, each with the same person in another view, under the neutral light."""

    image: Tensor  # [B, C, H, W] grey or colour
    yaw: Tensor  # [B] degrees
    person: Tensor  # [B] counted from 0 over the training people
    target: Tensor  # [B, C, H, W]
    target_yaw: Tensor  # [B] degrees
    frontal: Tensor  # [B, C, H, W] the person's view nearest to the front
    source: NotRequired[Tensor]  # [B, C, H, W] a view in the target's light, to warp into it
    source_yaw: NotRequired[Tensor]  # [B] degrees


class RenderedHeads(NamedTuple):
    """N renderings of one mesh of V vertices, which relates the pixels of any two of them."""

    reference_vertices: Tensor  # [V, 3] of the mean head, whose x is positive on the image's right
    images: Tensor  # [N, 3, S, S] uint8
    face_masks: Tensor  # [N, S, S] uint8
    corners: Tensor  # [N, S, S, 3] the vertex indices of each pixel's triangle
    weights: Tensor  # [N, S, S, 3] their barycentric weights; 0 off the head
    vertices: Tensor  # [N, V, 2] x and y from -1 to 1, of the hidden vertices too
    yaws: Tensor  # [N] degrees


def convert_to_floats(batch: Any) -> Any:
    """Returns a batch as a dict whose images and masks are floats from 0 to 1.

    They reach the device as bytes, a quarter of the size. A bare tensor, or the first item of a
    tuple, is taken for the `image`.
    """
    if not isinstance(batch, Mapping):
        batch = {"image": batch[0] if isinstance(batch, list | tuple) else batch}
    if not isinstance(batch.get("image"), Tensor):
        raise UserError('A batch must be a dict whose "image" is a [B, C, H, W] tensor.')
    images = {key: batch[key] for key in _IMAGE_KEYS if key in batch}
    return dict(batch) | {
        key: values.float().mul_(1 / 255) if values.dtype == torch.uint8 else values.float()
        for key, values in images.items()
    }


def get_landmark_counts(keys: Iterable[str]) -> list[int]:
    """Returns the L of each `landmarks_<L>` among a batch's keys: 5 first, then in ascending order."""
    counts = [int(match[1]) for key in keys if (match := re.fullmatch(r"landmarks_(\d+)", key))]
    return sorted(counts, key=lambda count: (count != 5, count))


def get_channel_count(settings: Any) -> int:
    """Returns the image channels for a network's or a DataModule's settings: 1 if `colour` is false."""
    return 3 if getattr(settings, "colour", True) else 1


def compute_centroids(maps: Tensor) -> Tensor:
    """Returns the [B, M, 2] centroids of [B, M, H, W] maps, as x and y in pixels; NaN if empty."""
    ys, xs = (torch.arange(n, device=maps.device).to(maps.dtype) for n in maps.shape[2:])
    column_sums, row_sums = maps.sum(2), maps.sum(3)
    return torch.stack([column_sums @ xs, row_sums @ ys], -1) / row_sums.sum(2, keepdim=True)


class _Rows:
    """A dataclass of tensors with a row for each face. A field may be None."""

    @classmethod
    def cat(cls, batches: list[Self]) -> Self:
        fields = zip(*(vars(batch).values() for batch in batches), strict=True)
        return cls(*(None if field[0] is None else torch.cat(field) for field in fields))

    def cpu(self) -> Self:
        return type(self)(
            *(None if field is None else field.cpu() for field in vars(self).values())
        )

    def select_row(self, index: int) -> Self:
        """Returns a batch of one face."""
        fields = vars(self).values()
        return type(self)(*(None if field is None else field[index, None] for field in fields))

    def split_rows(self) -> list[Self]:
        """Returns a batch of one for each face."""
        fields = (
            repeat(None) if field is None else field.split(1) for field in vars(self).values()
        )
        return [type(self)(*row) for row in zip(*fields, strict=False)]


@dataclass
class Parts(_Rows):
    """Segmented faces.

    Attributes:
        maps: [B, M, H, W] each part's fraction of each pixel. The remainder is background.
        labels: [B, H, W] 0 for background, and for the parts 1 to M, or else their `class_values`.
        points: [B, P, 2] x and y in pixels of keypoints that were found without labels. A baseline
            has them only with ten parts.
        landmarks: [B, L, 2] x and y in pixels of the landmarks that weights were adapted to.
        class_values: [B, M] the label of each part, if weights were adapted to a user's classes.
    """

    maps: Tensor
    labels: Tensor
    points: Tensor | None = None
    landmarks: Tensor | None = None
    class_values: Tensor | None = None

    @classmethod
    def from_maps(
        cls, maps: Tensor, points: Tensor | None = None, class_values: Tensor | None = None
    ) -> "Parts":
        """Labels each pixel that is mostly foreground with its strongest part."""
        indices = maps.max(1).indices
        if class_values is None:
            labels = indices + 1
        else:
            labels = class_values.gather(1, indices.flatten(1)).view_as(indices)
        return cls(maps, labels * (maps.sum(1) > 0.5), points, class_values=class_values)

    @classmethod
    def from_labels(cls, labels: Tensor, parts: int) -> "Parts":
        """Builds one-hot maps from [B, H, W] labels that run from 0 to `parts`."""
        part_labels = torch.arange(1, parts + 1, device=labels.device)
        return cls((labels[:, None] == part_labels[:, None, None]).float(), labels)

    @property
    def masks(self) -> Tensor:
        """[B, M, H, W] true where a pixel is labelled as that part."""
        return self.labels[:, None] == self._part_labels

    @property
    def _part_labels(self) -> Tensor:
        """[B or 1, M, 1, 1] the label of each part."""
        if self.class_values is not None:
            return self.class_values[:, :, None, None]
        return torch.arange(1, self.maps.shape[1] + 1, device=self.labels.device).view(1, -1, 1, 1)

    def renumber_labels(self) -> "Parts":
        """Returns these parts with the labels 1 to M in place of any `class_values`."""
        if self.class_values is None:
            return self
        labels = (self.masks.byte().max(1).indices + 1) * (self.labels > 0)
        return replace(self, labels=labels, class_values=None)

    @property
    def centroids(self) -> Tensor:
        """[B, M, 2] x and y of the masks, in pixels; NaN for an empty part."""
        # On a CPU, comparing floats in place takes under half the time of `masks.float()`.
        labels = self.labels[:, None].float().repeat(1, self.maps.shape[1], 1, 1)
        return compute_centroids(labels.eq_(self._part_labels.float()))


@dataclass
class Hierarchy(_Rows):
    """HP-Capsule's parse of faces: K subparts, each a warped template, and their M parts.

    Attributes:
        presence: [B, K] from 0 to 1.
        positions: [B, K, 2] x and y of each subpart's centre, in pixels of the crop.
        relations: [B, K, M] each subpart's probability of belonging to each part.
        poses: [B, K, 2, 3] affine maps from the template into the crop, both from -1 to 1.
        colours: [B, K, 3] what each template is multiplied by.
    """

    presence: Tensor
    positions: Tensor
    relations: Tensor
    poses: Tensor
    colours: Tensor


for _output in (Parts, Hierarchy):  # so that torch.export takes a module that returns one
    torch.export.register_dataclass(_output, serialized_type_name=f"faceparts.{_output.__name__}")


@runtime_checkable
class Segmenter(Protocol):
    """A network that finds parts."""

    def segment(self, images: Tensor) -> Parts:
        """Returns the parts of [B, 3, S, S] crops."""


@runtime_checkable
class Embedder(Protocol):
    """A network that computes identity features. `main_layer` names those to recognize people by."""

    main_layer: str

    def extract_features(self, images: Tensor) -> dict[str, Tensor]:
        """Returns [B, D] identity features of [B, C, S, S] crops, by the name of their layer."""


@runtime_checkable
class ViewEstimator(Protocol):
    """A network that estimates head pose."""

    def estimate_yaw(self, images: Tensor) -> Tensor:
        """Returns [B] yaws in degrees. Positive turns the nose to the image's right."""


@runtime_checkable
class Synthesizer(Protocol):
    """A network that renders a face from other views."""

    @property
    def views(self) -> Tensor:
        """The [V] yaws seen in training, in degrees."""

    def synthesize(self, images: Tensor, yaw: Tensor) -> Tensor:
        """Returns [B, C, S, S] images of the same people at the [B] yaws."""

    def synthesize_all_views(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns [B, V, C, S, S] images of the same people in all `views`, and the inputs' [B] yaws."""
