"""Formats values as table cells, so that text stays text."""

from typing import Any

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def escape_path_cell(path: str) -> str:
    """Prefixes `./` to a relative path that a spreadsheet would evaluate as a formula."""
    return f"./{path}" if path.lstrip().startswith(_FORMULA_PREFIXES) else path


def escape_text_cell(text: str) -> str:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def flatten_dict(nested: dict[str, Any], separator: str = "/") -> dict[str, Any]:
    """Flattens nested dicts: `{"rank1": {"15": x}}` becomes `{"rank1/15": x}`."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if isinstance(value, dict):
            flat |= {
                f"{name}{separator}{key}": v for key, v in flatten_dict(value, separator).items()
            }
        else:
            flat[name] = value
    return flat
