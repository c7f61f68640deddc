"""Table specifications: those in configs/tables/, with the published values, or a user's own.

docs/experiments.md describes the format.
"""

from dataclasses import dataclass, field, fields, replace
from itertools import product
from math import prod
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from faceparts.errors import UserError, require_choice
from faceparts.io.cells import flatten_dict
from faceparts.io.configs import PACKAGED_CONFIG_DIRECTORY, find_config, read_config

TABLES_DIRECTORY = PACKAGED_CONFIG_DIRECTORY / "tables"
MAX_SWEEP_SIZE = 1000
_DEFAULT_CONFIG = "hpcapsule"
_INHERITED_KEYS = ("config", "method", "sweep")  # a table's value is the default of each row

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Row:
    """One row of a table. The attributes are the keys of the YAML file.

    Attributes:
        name: The label in the report.
        config: A recipe's name or a config file. With None, `method` uses its own defaults.
        method: A method's name or an import path, which overrides that of `config`.
        set: Settings by dotted name.
        control: The name of a control of the run, to report in place of the run's metrics.
        reads: Source metrics by column: `rank1_mean` may be read from `rank1_by_layer/h1`.
        published: Published values, one per column.
        seeds: Seeds that override the table's.
        stage1_from: An earlier HP-Capsule row, whose autoencoder this row takes in place of
            training its own stage 1.
    """

    name: str
    config: str | None = None
    method: str | None = None
    set: dict[str, Any] = field(default_factory=dict)
    control: str | None = None
    reads: dict[str, str] = field(default_factory=dict)
    published: list[float | None] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    stage1_from: str = ""

    @property
    def settings(self) -> dict[str, Any]:
        """`set`, with `method` if the row has one."""
        return ({"method": self.method} if self.method else {}) | self.set

    @property
    def is_measured(self) -> bool:
        """False for a row that has only published values."""
        return bool(self.config or self.method)


@dataclass(frozen=True)
class Claim:
    """Holds if each value along `rising` exceeds `factor` times the previous one, minus `slack`.

    An item of `rising` is [row name, metric], or a row name if the claim has a `metric`.
    """

    text: str
    rising: list[Any]
    metric: str = ""
    factor: float = 1.0
    slack: float = 0.0

    @property
    def cells(self) -> list[tuple[str, str]]:
        """The row name and the metric of each item of `rising`."""
        return [
            (str(item[0]), str(item[1])) if isinstance(item, list) else (str(item), self.metric)
            for item in self.rising
        ]

    def rename_rows(self, new_names: dict[str, str]) -> "Claim":
        return replace(self, rising=[[new_names[name], metric] for name, metric in self.cells])


@dataclass(frozen=True)
class Spec:
    """A table. The attributes are the keys of the YAML file."""

    title: str
    rows: list[Row]
    about: str = ""
    published_dataset: str = ""
    columns: dict[str, str] = field(default_factory=dict)  # headings by metric; empty means all
    claims: list[Claim] = field(default_factory=list)
    figures: list[str] = field(default_factory=list)
    set: dict[str, Any] = field(default_factory=dict)  # settings of every run
    seeds: list[int] = field(default_factory=lambda: [0])
    folds: list[int] = field(default_factory=list)  # each row runs on every fold and every seed
    transfer: bool = False  # whether to test on a second data set
    protocol: str = "fit"  # or parsing, whose rows `parsing.py` runs without `fit`


def list_table_names() -> list[str]:
    return sorted(path.stem for path in TABLES_DIRECTORY.glob("*.yaml"))


def resolve_figure(name: str) -> Any:
    """Returns the function that draws a figure: `part_figures:templates` is `draw_templates`."""
    module_name, _, figure_name = name.replace(".", ":").partition(":")
    try:
        return resolve_name(f"{__package__}.{module_name}:draw_{figure_name}")
    except (ImportError, AttributeError, ValueError):
        raise UserError(f"there is no figure {name!r}. docs/experiments.md lists them.") from None


def load_spec(name: str) -> Spec:
    """Loads the packaged table or the YAML file `name`."""
    path = _find_table_file(name, Path())
    document = {"title": path.stem} | _read_with_inheritance(path, [])
    try:
        return _parse_spec(document, path.parent)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (TypeError, AttributeError, ValueError, IndexError) as error:
        raise UserError(
            f"{path} is not a table in the format of docs/experiments.md: {error}."
        ) from None


def _find_table_file(name: str, base_directory: Path) -> Path:
    table_names = list_table_names()
    if name not in table_names and (path := base_directory / Path(name).expanduser()).is_file():
        return path
    stem = name.removeprefix("configs/tables/").removesuffix(".yaml")
    if stem not in table_names:
        choices = ", ".join(table_names)
        raise UserError(f"There is no table {name!r}. Give a YAML file, or one of: {choices}.")
    return TABLES_DIRECTORY / f"{stem}.yaml"


def _read_with_inheritance(path: Path, descendants: list[Path]) -> dict[str, Any]:
    if path.resolve() in descendants:
        raise UserError(f"{path} inherits from itself through `like`.")
    document = read_config(path)
    if "like" not in document:
        return document
    parent_path = _find_table_file(str(document.pop("like")), path.parent)
    return _read_with_inheritance(parent_path, [*descendants, path.resolve()]) | document


def _build_entry(
    cls: type[Entry], values: dict[str, Any], other_keys: tuple[str, ...] = ()
) -> Entry:
    """Builds the dataclass `cls`. `other_keys` are valid keys that the caller has consumed."""
    types = {field.name: field.type for field in fields(cls)}  # type: ignore[arg-type]
    if unknown := values.keys() - types.keys():
        choices = ", ".join([*types, *other_keys])
        raise UserError(f"there is no key {unknown.pop()!r}. Use: {choices}.")
    # YAML parses text such as 2024 as a number.
    texts = {k: "" if v is None else str(v) for k, v in values.items() if types[k] is str}
    return cls(**values | texts)


def _parse_spec(document: dict[str, Any], directory: Path) -> Spec:
    row_defaults = {key: document.pop(key) for key in _INHERITED_KEYS if key in document}
    if not (document.get("rows") or row_defaults):
        raise UserError("it needs `rows`, or a `config` and a `sweep`.")
    settings = flatten_dict(document.get("set") or {}, ".")
    if "method" in settings:
        row_defaults["method"] = settings.pop("method")
    rows = [
        row
        for entry in document.get("rows") or [{}]
        for row in _expand_row(entry, row_defaults, directory)
    ]
    columns = document.get("columns") or {}
    document |= {
        "rows": rows,
        "set": settings,
        "claims": [_build_entry(Claim, claim) for claim in document.get("claims") or []],
        "columns": {str(c): str(columns[c] if isinstance(columns, dict) else c) for c in columns},
        "folds": [int(fold) for fold in document.get("folds", [])],
        "seeds": [int(seed) for seed in document.get("seeds", [0])],
    }
    spec = _build_entry(Spec, document, (*_INHERITED_KEYS, "like"))
    require_choice("`protocol`", spec.protocol, ("fit", "parsing"))
    row_names = [row.name for row in rows]
    if duplicates := [name for name in row_names if row_names.count(name) > 1]:
        raise UserError(f"two rows are named {duplicates[0]!r}.")
    for index, row in enumerate(rows):
        sources = [r.name for r in rows[:index] if r.is_measured and not r.stage1_from]
        if row.stage1_from and row.stage1_from not in sources:
            raise UserError(
                f"`stage1_from` is {row.stage1_from!r}, but must name an earlier row that trains "
                "its own stage 1."
            )
    if not any(row.is_measured for row in rows) or not spec.seeds:
        raise UserError("it has nothing to run.")
    if unknown := {name for claim in spec.claims for name, _ in claim.cells} - set(row_names):
        raise UserError(f"a claim names {unknown.pop()!r}, which is not a row.")
    for figure in spec.figures:
        resolve_figure(figure)
    return spec


def _expand_row(entry: dict[str, Any], defaults: dict[str, Any], directory: Path) -> list[Row]:
    """Returns one row for each combination of the swept values."""
    if "published" in entry:
        # Numbers keep their type, so that table.csv has them as they were written.
        published = [float(x) if isinstance(x, str) else x for x in entry["published"]]
        if not all(isinstance(x, int | float | None) for x in published):
            raise UserError(f"`published` is {published}, but must be a list of numbers.")
        entry = entry | {"published": published}
        if not entry.keys() & {"config", "method", "set", "control"}:
            return [_build_entry(Row, entry)]
    values = defaults | entry
    sweep = flatten_dict(values.pop("sweep", None) or {}, ".")
    if not all(isinstance(options, list) and options for options in sweep.values()):
        raise UserError("a `sweep` gives each setting a list of values.")
    if prod(map(len, sweep.values())) > MAX_SWEEP_SIZE:
        raise UserError(f"a `sweep` may have at most {MAX_SWEEP_SIZE:,} combinations.")
    config_name, settings = values.get("config"), flatten_dict(values.get("set") or {}, ".")
    if not (config_name or values.get("method") or "method" in settings | sweep):
        config_name = values["config"] = _DEFAULT_CONFIG
    if config_name:
        if directory != TABLES_DIRECTORY and (directory / config_name).is_file():
            values["config"] = str(directory / config_name)
        find_config(values["config"])
    values["seeds"] = [int(seed) for seed in values.get("seeds", [])]
    rows = []
    for combination in product(*sweep.values()):
        swept = dict(zip(sweep, combination, strict=True))
        row_settings = settings | swept
        if "name" in values:
            labels = [str(values["name"]), *(f"{key}={value}" for key, value in swept.items())]
        else:
            labels = [str(entry["method"])] if entry.get("method") else []
            labels += [f"{key}={value}" for key, value in row_settings.items()]
        method = row_settings.pop("method", values.get("method"))
        name = ", ".join(labels) or config_name or method
        row_values = values | {"name": name, "method": method, "set": row_settings}
        rows.append(_build_entry(Row, row_values, ("sweep",)))
    return rows
