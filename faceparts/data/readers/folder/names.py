"""Normalizes the names of directories, files and people, and finds split names in them."""

import re
import unicodedata
from collections.abc import Iterable

SPLIT_ALIASES = dict.fromkeys("train training trainval".split(), "train")
SPLIT_ALIASES |= dict.fromkeys("val valid validate validation dev".split(), "val")
SPLIT_ALIASES |= dict.fromkeys("test testing".split(), "test")

# What spreadsheets, pandas, R and databases write for a missing value.
MISSING_IDENTITIES = frozenset("NA N/A n/a #N/A NaN nan NULL null None - ?".split())

_TYPOGRAPHIC_REPLACEMENTS = {0x2019: "'", 0x2013: "-"}  # a word processor's apostrophe and dash
# Terminal colour codes, control characters and zero-width characters.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f\xad\u200b\u200e\u200f\ufeff]")


def extract_words(name: str) -> list[str]:
    """Returns the lower-case words of `name`: `Train_Images2` gives train and images."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def normalize_text(text: str) -> str:
    """Removes differences that a spreadsheet does not display, such as no-break spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def normalize_identity(identity: str) -> str:
    """Returns a key that spellings of one name share: `Ann Lee` and `ann_lee`, or 7 and 7.0."""
    text = _INVISIBLE.sub("", normalize_text(identity)).strip().translate(_TYPOGRAPHIC_REPLACEMENTS)
    return re.sub(r"(?<=\w)[ _-]+", " ", re.sub(r"^(\d+)\.0$", r"\1", text)).casefold()


def unify_spellings(names: Iterable[str]) -> dict[str, str]:
    """Maps each name to the first of `names` that has the same `normalize_identity` key."""
    first_by_key: dict[str, str] = {}
    return {
        name: first_by_key.setdefault(normalize_identity(name), normalize_text(name))
        for name in dict.fromkeys(names)
    }


def parse_split_name(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Returns the split that `name` mentions (None for none or several), and its other words."""
    words = [re.sub(r"(?<=.)(set|data)$", "", word) for word in extract_words(name)]
    splits = {SPLIT_ALIASES[word] for word in words if word in SPLIT_ALIASES}
    other_words = tuple(word for word in words if word not in SPLIT_ALIASES)
    return splits.pop() if len(splits) == 1 else None, other_words
