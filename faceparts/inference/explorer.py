"""Serializes a hierarchy for the explorer page, whose script positions the subparts."""

import base64
from typing import Any

import contourpy
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from faceparts import draw
from faceparts.inference.network import get_capsules, get_part_names
from faceparts.methods.hpcapsule import drawing
from faceparts.types import Hierarchy
from faceparts.viz.pages import encode_data_url

_MIN_PRESENCE = 0.1
_CONTOUR_LEVEL = 0.5  # as a fraction of the template's maximum visibility


def serialize_templates(network: Any) -> dict[str, Any]:
    """Returns the data that all faces share: the parts, and each template's image and contour."""
    capsules = get_capsules(network)
    template_images = drawing.render_templates(capsules)
    visibility_maps = capsules.bank.visibility.detach().cpu().numpy()
    return {
        "parts": [
            {"name": name, "colour": colour}
            for name, colour in zip(get_part_names(network), draw.PALETTE[1:], strict=False)
        ],
        "templates": [
            {
                "image": encode_data_url(draw.to_pil_image(image)),
                "contour": _trace_contour(visibility),
            }
            for image, visibility in zip(template_images, visibility_maps, strict=True)
        ],
    }


def _trace_contour(visibility: np.ndarray) -> str:
    """Returns an SVG path in template coordinates, which range from -1 to 1."""
    size = len(visibility)
    centres = (2 * np.arange(-1, size + 1) + 1) / size - 1  # the zero padding closes each contour
    generator = contourpy.contour_generator(centres, centres, np.pad(visibility, 1))
    lines: Any = generator.lines(_CONTOUR_LEVEL * visibility.max())
    return "".join("M" + "L".join(f"{x:.3f},{y:.3f}" for x, y in line) + "Z" for line in lines)


def encode_subparts(hierarchy: Hierarchy) -> list[str]:
    """Encodes the present subparts of each face.

    Returns:
        For each face, base64 of float32 rows: template index, part index, centre (2 values) and
        SVG matrix (6 values). Formatting them as text would take longer than computing them.
    """
    part_indices = hierarchy.relations.argmax(-1, keepdim=True)
    template_indices = torch.arange(part_indices.shape[1]).to(part_indices)[:, None]
    columns = template_indices.expand_as(part_indices), part_indices, hierarchy.positions
    rows = torch.cat([*columns, hierarchy.poses.mT.flatten(2)], 2).cpu().numpy()
    is_present = (hierarchy.presence > _MIN_PRESENCE).cpu().numpy()
    return [
        base64.b64encode(face_rows[mask].astype("<f4").tobytes()).decode()
        for face_rows, mask in zip(rows, is_present, strict=True)
    ]


def serialize_face(
    image: Image.Image, overlay_url: str, labels: Tensor, encoded_subparts: str
) -> dict[str, Any]:
    """Returns the explorer's data for one face.

    Args:
        image: The close-up without an overlay.
        overlay_url: The URL of the close-up with its parts drawn.
        labels: [S, S] part numbers from 0 to M. Each is stored as one character, counted from "0".
        encoded_subparts: This face's entry among the encoded subparts.
    """
    characters = labels.cpu().numpy().astype(np.uint8) + ord("0")
    return {
        "image": encode_data_url(image, "JPEG"),
        "overlay": overlay_url,
        "size": len(characters),
        "labels": characters.tobytes().decode("latin-1"),
        "subparts": encoded_subparts,
    }
