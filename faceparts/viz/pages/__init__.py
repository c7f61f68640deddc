"""Renders HTML pages. Every value is escaped, and no page loads anything from the network."""

import base64
from pathlib import Path
from typing import Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps
from PIL import Image

from faceparts.io.files import write_text
from faceparts.io.images import encode_image

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render_page(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, render_page(template, **values))


def write_script(path: Path, name: str, value: Any) -> None:
    """Writes a constant that several pages share. A file:// page can load a script, but not JSON."""
    write_text(path, f"const {name} = {htmlsafe_json_dumps(value)};\n")


def encode_data_url(image: Image.Image, image_format: str = "PNG") -> str:
    content = base64.b64encode(encode_image(image, image_format)).decode()
    return f"data:image/{image_format.lower()};base64,{content}"
