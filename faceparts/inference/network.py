"""The interface between inference and a loaded network.

A network is any module that satisfies the protocols in `faceparts.types`. Whatever inference needs
to know beyond those protocols is read in this file.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from faceparts import draw
from faceparts.methods.hpcapsule.extensions.adapted.network import AdaptedNetwork
from faceparts.methods.hpcapsule.extensions.dense.network import DenseNetwork
from faceparts.types import (
    Embedder,
    Hierarchy,
    Parts,
    Segmenter,
    Synthesizer,
    ViewEstimator,
    get_channel_count,
)

ClassReference = str | type | None  # a class, its import path, or None for the checkpoint's own
# Maps a [C, S, S] crop and its [H, H] part labels to [H, H] labels of the dense subparts.
SubpartLabeller = Callable[[Tensor, Tensor], Tensor]

_DENSE_PART_NAMES = (
    "eye on the image's left",
    "eye on the image's right",
    "nose",
    "mouth",
    "rest of the face",
)


class CustomClasses(NamedTuple):
    """The user's classes that a checkpoint needs, since opening a checkpoint imports nothing."""

    method: ClassReference = None
    encoder: ClassReference = None
    grouping: ClassReference = None


class ViewOutputs(NamedTuple):
    """The outputs of a network without parts. A field is None if the network lacks that output."""

    embeddings: Tensor | None  # [B, D]
    views: Tensor | None  # [B, V, C, S, S] in [0, 1]
    yaws: Tensor | None  # [B] degrees


def get_input_shape(network: Any) -> tuple[int, int, int]:
    """Returns (C, S, S), the shape of one input crop."""
    settings = network.settings
    return get_channel_count(settings), settings.image_size, settings.image_size


def get_part_count(network: Any) -> int:
    """Returns M, or 0 if the network does not segment."""
    if hasattr(network, "part_count"):
        return int(network.part_count)
    settings = network.settings
    return int(settings.parts) if isinstance(network, Segmenter) else 0


def _get_dense_parts_network(network: Any) -> DenseNetwork | None:
    """Returns the dense network whose five parts `network` predicts, if there is one."""
    if isinstance(network, AdaptedNetwork):
        return None if network.parser else network.base
    return network if isinstance(network, DenseNetwork) else None


def get_part_names(network: Any) -> list[str]:
    if _get_dense_parts_network(network):
        return list(_DENSE_PART_NAMES)
    if isinstance(network, AdaptedNetwork):
        return [f"class {n}" if n.isdecimal() else n for n in network.settings.class_names]
    return [f"part {label}" for label in get_part_labels(network)]


def get_part_labels(network: Any) -> list[int]:
    """Returns each part's value in `Parts.labels`."""
    class_values = network.settings.class_values if isinstance(network, AdaptedNetwork) else []
    return list(class_values or range(1, get_part_count(network) + 1))


def build_label_palette(network: Any) -> bytes:
    """Returns the palette of a label image. A user's classes keep the colours of their masks."""
    labels = get_part_labels(network)
    palette = bytearray(3 * (max(labels) + 1))
    colours = network.settings.class_colours if isinstance(network, AdaptedNetwork) else []
    for index, label in enumerate(labels):
        has_colour = colours and colours[index] >= 0
        colour = colours[index].to_bytes(3) if has_colour else bytes(draw.PALETTE[index + 1])
        palette[3 * label : 3 * label + 3] = colour
    return bytes(palette)


def get_landmark_count(network: Any) -> int:
    """Returns the number of `Parts.landmarks`, or 0 if the network has none of its own."""
    return network.settings.landmark_count if isinstance(network, AdaptedNetwork) else 0


def get_point_count(network: Any) -> int | None:
    """Returns the number of `Parts.points`, or None if the network does not declare it."""
    return getattr(network, "point_count", None)


def get_view_yaws(network: Any) -> list[float]:
    """Returns the yaws of the synthesized views in degrees; empty if there are none."""
    return network.views.tolist() if isinstance(network, Synthesizer) else []


def has_hierarchy(network: Any) -> bool:
    return hasattr(network, "parse")


def has_templates(network: Any) -> bool:
    """Returns whether the network has the subpart templates that the explorer displays."""
    return has_hierarchy(network) and hasattr(get_capsules(network), "bank")


def get_capsules(network: Any) -> Any:
    """Returns the module that has the templates: a dense network's capsules, or else `network`."""
    network = network.base if isinstance(network, AdaptedNetwork) else network
    return network.capsules if isinstance(network, DenseNetwork) else network


def get_subpart_labeller(network: Any) -> SubpartLabeller | None:
    dense_network = _get_dense_parts_network(network)
    return dense_network.student.label_subparts if dense_network else None


def get_landmark_parts(network: Any) -> tuple[int, ...]:
    """Returns each landmark's part index, if the network leaves hidden parts empty; else ()."""
    return network.landmark_parts if isinstance(network, DenseNetwork) else ()


def has_traceable_yaw(network: Any) -> bool:
    """Returns whether `estimate_yaw` can be exported. MVP's search over views cannot."""
    regression_weight = getattr(network.settings, "yaw_weight", 1)
    return isinstance(network, ViewEstimator) and bool(regression_weight)


def compute_part_outputs(
    network: Any, images: Tensor, with_hierarchy: bool = True
) -> tuple[Parts, Hierarchy | None]:
    """Runs a Segmenter on [B, C, S, S] crops, in one encoder pass."""
    if not (with_hierarchy and has_hierarchy(network)):
        return network.segment(images), None
    parts, hierarchy = network(images)
    return parts, hierarchy


def compute_embeddings(network: Any, images: Tensor) -> Tensor | None:
    """Returns the [B, D] features of the main layer, or None if the network is no Embedder."""
    return (
        network.extract_features(images)[network.main_layer]
        if isinstance(network, Embedder)
        else None
    )


def compute_view_outputs(network: Any, images: Tensor) -> ViewOutputs:
    """Runs a network without parts on [B, C, S, S] crops, in one encoder pass if it offers that."""
    if hasattr(network, "embed_and_synthesize"):
        return ViewOutputs(*network.embed_and_synthesize(images))
    embeddings = compute_embeddings(network, images)
    if isinstance(network, Synthesizer):
        return ViewOutputs(embeddings, *network.synthesize_all_views(images))
    yaws = network.estimate_yaw(images) if isinstance(network, ViewEstimator) else None
    return ViewOutputs(embeddings, None, yaws)
