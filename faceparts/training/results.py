"""Results files: their description of what was scored, and the choice of a safe output path."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from faceparts.errors import UserError
from faceparts.io.files import write_text
from faceparts.training.run_directory import RunDirectory
from faceparts.version import VERSION

if TYPE_CHECKING:
    from faceparts.data.datamodule import CropsDataModule

FORMAT = 1
_MAX_FILE_BYTES = 2**24  # no results file is larger
_REQUIRED_KEYS = {"format", "method", "dataset", "split", "metrics", "controls"}

Results = dict[str, Any]


def build_metadata(method: str, data: "CropsDataModule", seed: int | None) -> Results:
    """Returns the entries of a results file that describe the method and the data."""
    return {
        "format": FORMAT,
        "method": method,
        "dataset": data.dataset,
        "split": data.crops.split_hash,
        "data_hash": data.crops.data_hash,
        "scored_on": data.score_on,
        "image_size": data.image_size,
        "seed": seed,
        "version": VERSION,
        "settings": {"data": {key: v for key, v in data.settings.items() if key != "root"}},
    }


def compute_input_digest(results: Results) -> str:
    """Returns a digest that is equal for results of the same weights, data and settings."""
    weights = results.get("checkpoint", {}).get("weights")
    inputs = results["method"], weights, results.get("data_hash"), results.get("settings")
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:8]


def describe_scored_images(results: Results) -> str:
    """Returns a phrase such as "640 test images of unseen people"."""
    images = f"{results['test_images']:,} {results['scored_on']} images"
    return f"{images} of unseen people" if results.get("unseen_people") else images


def read(path: Path) -> Results | None:
    """Reads a results file. Returns None if `path` is missing or is any other file."""
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        return None
    try:
        results = json.loads(path.read_bytes())
    except ValueError:
        return None
    return results if isinstance(results, dict) and results.keys() >= _REQUIRED_KEYS else None


def choose_output_path(
    metadata: Results, default_path: Path, requested_path: str | None, is_run_result: bool = False
) -> Path:
    """Returns where results can be written without replacing an unrelated file.

    Args:
        metadata: The results, which need no scores yet.
        default_path: Used without `requested_path`. If it is taken, a digest is added to its name.
        requested_path: The value of `--out`. It may replace earlier results, and nothing else.
        is_run_result: Whether these are the run's own results, which replace any at `default_path`.
    """
    path = Path(requested_path).expanduser() if requested_path else default_path
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return path
    existing = read(path)
    if existing and compute_input_digest(existing) == compute_input_digest(metadata):
        return path
    if existing and is_run_result and path.resolve() == default_path.resolve():
        return path
    if not requested_path:
        unique_path = path.with_stem(f"{path.stem}-{compute_input_digest(metadata)}")
        return choose_output_path(metadata, default_path, str(unique_path))
    if existing is None:
        raise UserError(f"{path} exists and is not a results file. Use another --out.")
    if path.name == "results.json" and RunDirectory(path.parent).is_finished:
        raise UserError(f"{path} holds that run's own results. Use another --out.")
    return path


def write(results: Results, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, json.dumps(results, indent=2) + "\n")
