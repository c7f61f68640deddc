"""LightningCLI, configured for one command and one method."""

import argparse
import inspect
import logging
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities import disable_possible_user_warnings

from faceparts.data.faces import FacesDataModule
from faceparts.data.pairs import PairsDataModule
from faceparts.errors import UserError, require_range
from faceparts.io.configs import encode_config, is_readable_in_locale, read_recipe
from faceparts.io.plugins import add_working_directory_to_path, is_import_path
from faceparts.methods import BUILTIN_METHODS, METHODS, resolve_module_class
from faceparts.migrations.settings import migrate_settings
from faceparts.training import import_guard
from faceparts.training.command_line import CommandLine
from faceparts.training.devices import resolve_auto_devices
from faceparts.training.loggers import WandbOptions
from faceparts.training.run_directory import START_CHECKPOINT_KEYS, is_resolved_config
from faceparts.training.trainer import ResumableTrainer, translate_trainer_errors

_PATH_OPTION_HELP = {
    "run_dir": "The run directory.",
    "ckpt_path": "A checkpoint file.",
    "continued_from": "The --ckpt_path that a run started from, as its config records it.",
    "stage1_ckpt": "An HP-Capsule checkpoint whose autoencoder initializes stage 2.",
    "init_ckpt": "An HP-Capsule checkpoint, or shipped, whose autoencoder initializes stage 1, "
    "or whose capsules the dense subparts learn from.",
    "parts": "A directory of label PNGs named after the images, or the output of `predict`.",
    "out": "The results file to write.",
}
_PATH_OPTIONS_BY_COMMAND = {
    "fit": ("run_dir", "ckpt_path", *START_CHECKPOINT_KEYS),
    "test": ("run_dir", "ckpt_path", "out"),
    "prepare": (),
    "score": ("parts", "out"),
}
# The inputs and outputs of one invocation. In a run's config they would misdirect the next one.
_INVOCATION_PATH_KEYS = ("run_dir", "ckpt_path", "parts", "out")
DATASET_SPECIFIC_KEYS = (
    "root",
    "subset",
    "layout",
    "crop",
    "people",
    "fold",
    "val_share",
    "test_share",
)
_LINKED_KEYS = ("image_size", "colour")  # data settings that the model takes too
_TRAINER_DEFAULTS = {
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "use_distributed_sampler": False,  # our loaders shard the batches themselves
}
_MAX_ERROR_LENGTH = 300

# Building a parser takes longer than parsing, and `reproduce` parses several commands per row.
# Each value is a parser and the names of its model settings.
_parser_cache: dict[str, tuple[LightningArgumentParser, set[str]]] = {}


class Experiment(LightningCLI):
    """Parses a command's arguments, and builds its `model` and `datamodule`.

    In order of decreasing precedence, settings come from the flags, `model_overrides`, the configs,
    `stored_record` and the method's default recipe.

    Args:
        command: `fit`, `test`, `prepare` or `score`.
        argv: The arguments that follow the command's name.
        stored_record: The record of a checkpoint, from `select_stored_settings`.
        model_overrides: Model settings that a starting checkpoint's weights require.
    """

    def __init__(
        self,
        command: str,
        argv: Sequence[str],
        stored_record: dict[str, Any] | None = None,
        model_overrides: dict[str, Any] | None = None,
    ) -> None:
        self.command, self.command_line = command, CommandLine(argv)
        self._stored_record, self._model_overrides = stored_record or {}, model_overrides or {}
        stored_method = self._stored_record.get("method")
        self.method = str(
            self.command_line.get_setting("method") or stored_method or self.command_line.method
        )
        self._module_class = resolve_module_class(self.method)
        if stored_method not in (None, self._module_class.method):
            raise UserError(f"This is a checkpoint of {stored_method}, not {self.method}.")
        method = METHODS[self._module_class.method]
        self._recipe = read_recipe(method.recipe)
        if any(self.command_line.has_setting(f"trainer.{k}") for k in ("callbacks", "logger")):
            add_working_directory_to_path()
        _silence_lightning()
        self._is_parsed = False
        try:
            super().__init__(
                self._module_class,
                FacesDataModule if method.task == "parts" else PairsDataModule,
                run=False,
                trainer_class=ResumableTrainer,
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                seed_everything_default=self._stored_record.get("seed") or 0,
                trainer_defaults=_TRAINER_DEFAULTS | self._recipe["trainer"],
                parser_kwargs={
                    "prog": f"faceparts {command}",
                    "usage": "%(prog)s [--config NAME] [--SETTING VALUE ...]",
                    "description": f"Every setting, with the defaults of {self.method}.",
                    "exit_on_error": False,
                    "allow_abbrev": False,  # CommandLine would miss `--meth`
                },
            )
        except (argparse.ArgumentError, KeyError, TypeError, ValueError) as error:
            if self._is_parsed and is_import_path(self.method):
                raise  # from the user's own constructor, so the traceback is what they need
            cause = textwrap.shorten(str(error), _MAX_ERROR_LENGTH, placeholder="").rstrip(".")
            raise UserError(
                f"{cause}. The method is {self.method}, and `faceparts {command} --print_config` "
                "lists the settings."
            ) from None

    def setup_parser(self, *args: Any, **kwargs: Any) -> None:
        """Takes the parser from the cache, or builds it. `parse_arguments` returns it there."""
        self._cache_key = self._compute_cache_key()
        if self._cache_key and (entry := _parser_cache.pop(self._cache_key, None)):
            self.parser, self._model_keys = entry
        else:
            super().setup_parser(*args, **kwargs)

    def _compute_cache_key(self) -> str | None:
        """Returns all that determines the parser, or None for a user's class, which may change."""
        if is_import_path(self.method):
            return None
        stored_settings = [self._stored_record.get(key) for key in ("seed", "data", "model")]
        return repr((self.command, self.method, stored_settings, self._get_model_defaults()))

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        method_help = (
            f"One of {', '.join(BUILTIN_METHODS)}, or a class of your own, such as mine.Mine."
        )
        parser.add_argument("--method", type=str, default=self.method, help=method_help)
        for name in _PATH_OPTIONS_BY_COMMAND[self.command]:
            parser.add_argument(f"--{name}", type=str | None, help=_PATH_OPTION_HELP[name])
        parser.add_class_arguments(WandbOptions, "wandb")

        declared = parser.get_defaults().as_dict()
        self._model_keys = set(declared.get("model", {}))
        linked_keys = [key for key in _LINKED_KEYS if key in declared["data"]]
        stored_model = self._stored_record.get("model", {})
        data_defaults = self._recipe["data"] | self._stored_record.get("data", {})
        data_defaults |= {
            k: v for k, v in stored_model.items() if k in linked_keys and v is not None
        }
        parser.set_defaults({f"data.{key}": value for key, value in data_defaults.items()})
        parser.set_defaults({f"model.{k}": v for k, v in self._get_model_defaults().items()})
        for key in self._model_keys.intersection(linked_keys):
            parser.link_arguments(f"data.{key}", f"model.{key}")

    def _get_model_defaults(self) -> dict[str, Any]:
        """Returns the checkpoint's model settings, without any that would import code."""
        record = self._stored_record
        settings = dict(record.get("model", {}))
        if is_import_path(self.method):  # the user's class may take more settings, or fewer
            settings |= record.get("own_settings", {})
            for name, placeholder in record.get("redacted_settings", {}).items():
                parameter = import_guard.find_parameter(self._module_class, name)
                if parameter and parameter.default is inspect.Parameter.empty:
                    settings[name] = placeholder
            settings = {name: v for name, v in settings.items() if name in self._model_keys}
        for name, value in list(settings.items()):
            if import_guard.triggers_import(self._module_class, name, value):
                if not self.command_line.has_setting(f"model.{name}"):
                    raise import_guard.build_import_error("The model", f"model.{name}", value)
                del settings[name]
        return settings

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Parses the configs first and the flags last, since the last value of a setting wins."""
        configs = [self._get_config_argument(*config) for config in self.command_line.configs]
        overrides = []
        for name, value in self._model_overrides.items():
            if name not in self._model_keys:  # the user's class sets it itself
                continue
            if import_guard.triggers_import(self._module_class, name, value):
                raise import_guard.build_import_error("The model", f"model.{name}", value)
            overrides.append(f"--model.{name}={'null' if value is None else value}")
        self.config = parser.parse_args([*configs, *overrides, *self.command_line.flags])
        if self._cache_key:  # only now, since a failed parse can leave `--print_config` pending
            _parser_cache[self._cache_key] = self.parser, self._model_keys
        require_range("--seed_everything", self.config.seed_everything, 0, 2**32 - 1)
        self._is_parsed = True

    def _get_config_argument(self, path: Path, config: dict[str, Any]) -> str:
        current = (
            migrate_settings(config, self._module_class.method)
            if is_resolved_config(config)
            else config
        )
        if self.command != "fit":
            current = {k: v for k, v in current.items() if k not in START_CHECKPOINT_KEYS}
        # The path is preferable, since the parser resolves nested configs relative to it.
        if current == config and is_readable_in_locale(path):
            return f"--config={path}"
        return f"--config={encode_config(current)}"

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        """Deferred to `build_trainer`, which is called once the run directory is known."""

    def build_trainer(self, callbacks: list[Callback], **overrides: Any) -> Trainer:
        """Builds the configured Trainer.

        Args:
            callbacks: Callbacks to run before the user's.
            **overrides: Trainer arguments. A list precedes the user's; any other value replaces it.
        """
        settings = self.config_init.trainer
        if str(settings.precision).startswith(("64", "16-true", "bf16-true")):
            raise UserError(
                f"--trainer.precision is {settings.precision}, but weights are kept in float32. "
                "Use 32 or bf16-mixed."
            )
        if any(isinstance(c, ProgressBar) for c in self.get_user_objects("callbacks")):
            callbacks = [c for c in callbacks if not isinstance(c, ProgressBar)]
        overrides = {
            key: value + self.get_user_objects(key) if isinstance(value, list) else value
            for key, value in (overrides | {"callbacks": callbacks}).items()
        }
        # If left enabled without such a callback, each would add a default one.
        for key, cls in (
            ("enable_checkpointing", Checkpoint),
            ("enable_progress_bar", ProgressBar),
        ):
            overrides[key] = any(isinstance(callback, cls) for callback in overrides["callbacks"])
        with translate_trainer_errors(ValueError, TypeError):
            return super().instantiate_trainer(**resolve_auto_devices(settings) | overrides)

    def get_user_objects(self, key: str) -> list[Any]:
        """Returns the callbacks, loggers or plugins that the `trainer` settings construct."""
        value = self.config_init.trainer[key]
        if isinstance(value, bool | None):
            return []
        return list(value) if isinstance(value, list | tuple) else [value]

    def dump_config(self) -> dict[str, Any]:
        """Returns the resolved settings as plain data, without this invocation's own paths."""
        config = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
        config["data"]["root"] = self.datamodule.root
        return {"model": {}} | {k: v for k, v in config.items() if k not in _INVOCATION_PATH_KEYS}


def select_stored_settings(
    record: dict[str, Any],
    source: object,
    command_line: CommandLine,
    is_other_dataset: bool = False,
) -> dict[str, Any]:
    """Returns a checkpoint's record, without its data set's settings if the command uses another.

    Args:
        record: The checkpoint's `faceparts` entry.
        source: The checkpoint's path, for messages.
        command_line: The command, which may name a data set.
        is_other_dataset: Replaces the data set by `rendered` although the command names none.
    """
    stored_dataset = record["data"].get("dataset")
    requested_dataset = command_line.get_setting("data.dataset")
    if requested_dataset is None and is_import_path(stored_dataset):
        raise import_guard.build_import_error(source, "data.dataset", stored_dataset)
    if requested_dataset is None and stored_dataset is None:
        raise UserError(f"{source} was trained on a custom DataLoader. Set --data.dataset.")
    if requested_dataset in (None, stored_dataset) and not is_other_dataset:
        return record
    data = {k: v for k, v in record["data"].items() if k not in DATASET_SPECIFIC_KEYS}
    return record | {"data": data | {"dataset": requested_dataset or "rendered"}}


def _silence_lightning() -> None:
    """Hides the advice and the deprecation warnings on which a command's user cannot act."""
    for package in ("pytorch", "fabric"):
        logging.getLogger(f"lightning.{package}").setLevel(logging.WARNING)
    # Such as `sync_dist`, which does not apply: every rank validates on the whole split.
    disable_possible_user_warnings()
    # An empty validation split is allowed.
    warnings.filterwarnings(
        "ignore", category=UserWarning, module=r"lightning\.pytorch\.utilities\.data"
    )
    # Lightning's own calls of deprecated functions in torch and jsonargparse.
    for category in (DeprecationWarning, FutureWarning):
        warnings.filterwarnings("ignore", category=category, module=r"lightning\.|jsonargparse")
