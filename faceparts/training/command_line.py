"""Looks up the few settings that determine which parser LightningCLI must build.

LightningCLI needs the module's class and its defaults before it parses. Both depend on `method`
and on a checkpoint, which a flag or a config may name. Everything else is left to LightningCLI.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from faceparts.errors import UserError
from faceparts.io.cells import flatten_dict
from faceparts.io.configs import find_config, read_config

DEFAULT_METHOD = "hpcapsule"


class CommandLine:
    """A command's arguments, with its `--config` files resolved and read.

    Attributes:
        configs: The path and contents of each config file, in order of increasing precedence.
        flags: All other arguments. They override the configs, whatever their position.
    """

    def __init__(self, argv: Sequence[str]) -> None:
        names, self.flags = _extract_option(argv, "--config", "-c")
        self.configs: list[tuple[Path, dict[str, Any]]] = [
            (path, read_config(path)) for path in map(find_config, names)
        ]

    def get_flag(self, key: str) -> str | None:
        """Returns the last value of the flag `--<key>`, or None if there is no such flag."""
        values, _ = _extract_option(self.flags, f"--{key}")
        return values[-1] if values else None

    def get_setting(self, key: str) -> Any:
        """Returns the value that a dotted key will have, or None if no argument sets it."""
        if (value := self.get_flag(key)) is not None:
            return None if value == "null" else value
        for _, config in reversed(self.configs):
            if key in (settings := flatten_dict(config, ".")):
                return settings[key]
        return None

    def has_flag(self, key: str) -> bool:
        """Returns whether a flag sets `key`, appends to it, or sets a key nested in it."""
        return any(_is_within(flag.partition("=")[0], f"--{key}") for flag in self.flags)

    def has_setting(self, key: str) -> bool:
        """Returns whether a flag or a config sets `key`, or a key nested in it."""
        return self.has_flag(key) or any(
            _is_within(name, key) and value is not None
            for _, config in self.configs
            for name, value in flatten_dict(config, ".").items()
        )

    @property
    def method(self) -> str:
        return str(self.get_setting("method") or DEFAULT_METHOD)

    @property
    def recipe_name(self) -> str:
        """The name of the config that selects the method, such as `paper-mvp`."""
        for path, config in reversed(self.configs):
            if "method" in config:
                return f"paper-{path.stem}" if path.parent.name == "paper" else path.stem
        return self.method


def _extract_option(argv: Sequence[str], *option_names: str) -> tuple[list[str], list[str]]:
    """Returns the values of one option, and the remaining arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument(*option_names, dest="values", action="append", default=[])
    try:
        options, remaining = parser.parse_known_args(argv)
    except argparse.ArgumentError as error:
        raise UserError(f"{error}.") from None
    return options.values, remaining


def _is_within(name: str, key: str) -> bool:
    return name in (key, f"{key}+") or str(name).startswith(f"{key}.")
