"""YAML config files: the user's own, and those that ship with the package."""

import json
import locale
from pathlib import Path
from typing import Any

import yaml

from faceparts.errors import UserError
from faceparts.io.files import read_text

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
# A wheel holds them inside the package; a clone keeps them beside it, where they are easy to find.
PACKAGED_CONFIG_DIRECTORY = _PACKAGE_DIRECTORY / "configs"
if not PACKAGED_CONFIG_DIRECTORY.is_dir():
    PACKAGED_CONFIG_DIRECTORY = _PACKAGE_DIRECTORY.parent / "configs"


def find_config(name: str) -> Path:
    """Resolves a file's path, or a packaged config's name such as `paper/mvp` or `configs/mvp.yaml`."""
    packaged_name = Path(name).as_posix().removeprefix("configs/").removesuffix(".yaml")
    for path in (Path(name).expanduser(), PACKAGED_CONFIG_DIRECTORY / f"{packaged_name}.yaml"):
        if path.is_file():
            return path
    names = (
        path.relative_to(PACKAGED_CONFIG_DIRECTORY).with_suffix("")
        for path in PACKAGED_CONFIG_DIRECTORY.rglob("*.yaml")
    )
    recipes = ", ".join(sorted(n.as_posix() for n in names if n.parts[0] != "tables"))
    raise UserError(f"There is no config {name}. Use a YAML file, or one of: {recipes}.")


class _UniqueKeyLoader(yaml.SafeLoader):
    """Refuses a duplicate key, where PyYAML would silently keep only the last value."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen_keys = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen_keys and name != "<<":
                raise yaml.YAMLError(f"`{name}` is given again on line {key.start_mark.line + 1}.")
            seen_keys.add(name)
        return node


def _read_config_text(path: Path) -> str:
    """Replaces the no-break spaces of text copied from a web page, which YAML takes for letters."""
    return read_text(path).replace("\N{NO-BREAK SPACE}", " ")


def read_config(path: Path) -> dict[str, Any]:
    """Reads a YAML mapping in any common text encoding."""
    try:
        config = yaml.load(_read_config_text(path), _UniqueKeyLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise UserError(f"{path} must hold settings such as `model:` and `data:`.")
    return config


def is_readable_in_locale(path: Path) -> bool:
    """Returns whether a plain `open`, as jsonargparse uses, gives the text that `read_config` parses."""
    text = path.read_bytes().decode(locale.getpreferredencoding(False), "replace")
    return text == _read_config_text(path)


def encode_config(config: dict[str, Any]) -> str:
    """Serializes a config as one line of ASCII YAML."""
    # Escapes in YAML's style, since JSON's would leave an emoji as two surrogates.
    text = json.dumps(config, ensure_ascii=False, default=str)
    return text.encode("ascii", "backslashreplace").decode()


def read_recipe(name: str) -> dict[str, Any]:
    """Reads the packaged config `name`, such as `paper/mvp`."""
    return read_config(PACKAGED_CONFIG_DIRECTORY / f"{name}.yaml")
