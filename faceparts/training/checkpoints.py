"""Locates a run's checkpoint, and loads its network. Built-in methods load without Lightning."""

from os import PathLike
from pathlib import Path
from typing import Any

from faceparts.errors import UserError
from faceparts.io import checkpoints as files
from faceparts.io.checkpoints import KEY, Checkpoint, extract_network_weights, load_weights
from faceparts.methods import METHODS, resolve_module_class
from faceparts.methods.settings import require_components_named
from faceparts.paths import SHIPPED_MVP
from faceparts.training.run_directory import RunDirectory, find_newest_finished_run

SHIPPED = Path(__file__).parent.parent / "weights" / "hpcapsule.ckpt"
_SHIPPED_BY_NAME = {"shipped": SHIPPED, "shipped-mvp": SHIPPED_MVP}


def locate_checkpoint(source: str | PathLike[str] | None) -> Path:
    """Resolves a run directory, a file, `shipped` or `shipped-mvp` to a checkpoint file.

    None selects the newest finished run.
    """
    if source is None:
        return find_newest_finished_run().get_best_checkpoint()
    path = Path(source).expanduser()
    if path.is_dir():
        return RunDirectory(path).get_best_checkpoint()
    if str(source) in _SHIPPED_BY_NAME:
        return _SHIPPED_BY_NAME[str(source)]
    if not path.is_file():
        raise UserError(f"There is no run or checkpoint at {source}. Give a local path.")
    return path


def read_checkpoint(path: Path) -> Checkpoint:
    checkpoint = files.read_checkpoint(path)
    if checkpoint[KEY]["method"] not in METHODS:
        raise UserError(f"{path} names a method that faceparts does not have.")
    return checkpoint


def load_network(
    checkpoint: Checkpoint,
    method: str | type | None = None,
    encoder: str | type | None = None,
    grouping: str | type | None = None,
) -> Any:
    """Builds the checkpoint's network, frozen and in eval mode.

    `method`, `encoder` and `grouping` are the user's classes that it was trained with, or their
    import paths. They must come from the user, since a checkpoint imports nothing.

    Returns:
        A module that follows the protocols in `faceparts.types`, and has `settings`.
    """
    record = checkpoint[KEY]
    components = {k: v for k, v in (("encoder", encoder), ("grouping", grouping)) if v is not None}
    if method is not None and method != record["method"]:
        from faceparts.methods.predictor import build_predictor  # which imports Lightning

        module = resolve_module_class(method).from_checkpoint(checkpoint, **components)
        return build_predictor(module).eval().requires_grad_(False)
    files.require_builtin_class(record)
    require_components_named(record["model"], components)
    if unknown := components.keys() - record["model"].keys():
        raise UserError(f"The method {record['method']} has no --model.{min(unknown)}.")
    try:
        network = METHODS[record["method"]].network_builder(**record["model"] | components)
    except TypeError as error:
        raise UserError(f"The checkpoint has a setting that this version lacks: {error}") from None
    load_weights(network, extract_network_weights(checkpoint))
    return network.eval().requires_grad_(False)
