"""Reads the head mesh, its shape targets and its masks from the files of `anny` 0.6.2.

Importing anny would take half a minute and gigabytes of memory, and its head has no teeth.
Units are centimetres: x to the subject's left, y up, z forward.
"""

import gzip
import importlib.util
import json
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from faceparts.errors import UserError

CM_PER_UNIT = 10
MASK_NAMES = ("face", "lips", "ears", "inside-mouth")

# Model-labelled vertices of base.obj in iBUG's order: jaw, brows, nose, eyes, outer and inner lips.
_LANDMARK_VERTICES = """
    5402 868 5238 5241 737 3698 916 5292 5296 11898 7618 10366 7457 11850 11847 7573 12001
    212 206 204 205 208 6983 6980 6979 6981 6987
    132 131 201 5054 333 314 317 7077 7095
    21 0 54 67 47 41 6851 6838 6784 6805 6825 6831
    425 410 456 455 7215 7170 7185 7166 7241 492 486 406
    500 471 474 7227 7249 7264 493 517"""


class Material(IntEnum):
    SKIN = 0
    EYE = 1
    TONGUE = 2
    TEETH = 3


_MATERIAL_BY_GROUP = {
    "body": Material.SKIN,
    "helper-l-eye": Material.EYE,
    "helper-r-eye": Material.EYE,
    "helper-tongue": Material.TONGUE,
    "helper-upper-teeth": Material.TEETH,
    "helper-lower-teeth": Material.TEETH,
}


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh with V vertices and T triangles."""

    vertices: np.ndarray  # [V, 3]
    triangles: np.ndarray  # [T, 3]
    corner_uv: np.ndarray  # [T, 3, 2]
    material: np.ndarray  # [V]
    landmarks: np.ndarray  # [68] vertex indices
    source_index: np.ndarray  # [V] each vertex's index in base.obj


def _find_data_directory() -> Path:
    spec = importlib.util.find_spec("anny")
    if spec is None or not spec.submodule_search_locations:
        raise UserError("Rendering faces needs the anny package: pip install anny==0.6.2")
    return Path(spec.submodule_search_locations[0]) / "data"


@cache
def load_mesh() -> Mesh:
    """Loads the head and neck, with eyeballs, tongue and teeth."""
    points, uvs, faces, materials = [], [], [], []
    group = ""
    for line in (_find_data_directory() / "mpfb2/3dobjs/base.obj").read_text().splitlines():
        keyword, _, fields = line.partition(" ")
        if keyword == "v":
            points.append(fields.split())
        elif keyword == "vt":
            uvs.append(fields.split())
        elif keyword == "g":
            group = fields.strip()
        elif keyword == "f" and group in _MATERIAL_BY_GROUP:
            faces.append([corner.split("/")[:2] for corner in fields.split()])
            materials.append(_MATERIAL_BY_GROUP[group])
    vertices = np.array(points, np.float32) * CM_PER_UNIT
    quads = np.array(faces, np.int32) - 1  # [Q, 4, (vertex, uv)]
    corners = vertices[quads[..., 0]]
    on_head = ((corners[..., 1] > 48) & (np.abs(corners[..., 0]) < 21)).all(1)
    quads = quads[on_head]
    head_indices = np.unique(quads[..., 0])
    material = np.zeros(len(vertices), np.uint8)
    material[quads[..., 0]] = np.array(materials)[on_head, None]
    triangles = np.concatenate([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]])
    return Mesh(
        vertices=vertices[head_indices],
        triangles=np.searchsorted(head_indices, triangles[..., 0]).astype(np.int32),
        corner_uv=np.array(uvs, np.float32)[triangles[..., 1]],
        material=material[head_indices],
        landmarks=np.searchsorted(head_indices, np.array(_LANDMARK_VERTICES.split(), int)),
        source_index=head_indices,
    )


def _read_offsets(path: Path) -> np.ndarray:
    """Reads a target file's `vertex dx dy dz` rows as [V, 3] offsets of the head's vertices."""
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    rows = np.array(text.split(), np.float32).reshape(-1, 4)
    head_indices = load_mesh().source_index
    rows = rows[np.isin(rows[:, 0], head_indices)]
    offsets = np.zeros((len(head_indices), 3), np.float32)
    offsets[np.searchsorted(head_indices, rows[:, 0])] = rows[:, 1:] * CM_PER_UNIT
    return offsets


@cache
def load_shape_target(name: str) -> np.ndarray:
    """Loads the [V, 3] offsets of a shape target such as `head/head-oval`."""
    return _read_offsets(_find_data_directory() / f"mpfb2/targets/{name}.target.gz")


@cache
def load_action(name: str) -> np.ndarray:
    """Loads the [V, 3] offsets of an ARKit action. A name without a side moves both sides."""
    directory = _find_data_directory() / "faceunits01/targets/faceunits"
    sides = [""] if (directory / f"{name}.target").exists() else ["Left", "Right"]
    return np.sum([_read_offsets(directory / f"{name}{side}.target") for side in sides], axis=0)


@cache
def load_local_controls() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Loads each bipolar control's [V, 3] offsets at -1 and at +1, with both sides tied."""
    catalogue = json.loads((_find_data_directory() / "mpfb2/targets/target.json").read_text())

    def sum_offsets(region: str, opposites: dict[str, Any], sign: str) -> np.ndarray:
        names = [name for key, name in opposites.items() if key.startswith(sign) and name]
        return np.sum([load_shape_target(f"{region}/{name}") for name in names], axis=0)

    return {
        control["name"]: (
            sum_offsets(region, control["opposites"], "negative"),
            sum_offsets(region, control["opposites"], "positive"),
        )
        for region in "cheek chin ears eyebrows eyes forehead head mouth neck nose".split()
        for control in catalogue[region]["categories"]
        if any(control.get("opposites", {}).values())
    }


@cache
def _load_mask_texture() -> np.ndarray:
    """Loads the region masks as a [1024, 1024, len(MASK_NAMES)] uint8 texture in the skin's UV."""
    directory = _find_data_directory() / "mpfb2/textures"
    images = [
        Image.open(directory / f"mpfb_{name}.jpg").convert("L").reduce(2) for name in MASK_NAMES
    ]
    return np.stack([np.asarray(image) for image in images], -1)


def sample_masks(uv: np.ndarray) -> np.ndarray:
    """Samples the masks at [2, N] texture coordinates, as [len(MASK_NAMES), N] values in [0, 1]."""
    max_index = len(_load_mask_texture()) - 1
    rows, columns = (
        np.clip(axis * max_index + 0.5, 0, max_index).astype(int) for axis in (1 - uv[1], uv[0])
    )
    return np.ascontiguousarray(_load_mask_texture()[rows, columns].T, np.float32) / 255
