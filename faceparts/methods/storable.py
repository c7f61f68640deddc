"""A LightningModule whose checkpoints describe themselves: its settings, its class and its data.

This is in the module's hooks, and not in a callback, because Lightning skips callbacks when it
saves weights alone and in `load_from_checkpoint`.
"""

import inspect
import os
import re
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from typing import IO, Any, ClassVar, Self

import torch
from lightning import LightningModule, Trainer
from torch import nn

from faceparts.errors import UserError
from faceparts.io import checkpoints
from faceparts.io.checkpoints import KEY, Checkpoint
from faceparts.methods import METHODS, provenance
from faceparts.methods.settings import (
    InputSettings,
    get_component_paths,
    get_import_path,
    require_components_named,
)
from faceparts.migrations.checkpoints import FORMAT, migrate_checkpoint
from faceparts.nn.layers import is_library_layer
from faceparts.version import VERSION


class StorableModule(LightningModule):
    """Writes and reads the `faceparts` entry of a checkpoint, which docs/runs.md describes.

    Args:
        network: What prediction needs, if the method keeps that in one module. Its dataclass
            `settings`, if it has one, becomes the module's.

    Attributes:
        settings: The network's settings, or else the size and colour of the module's input.
        provenance: The data that the weights were trained on.
    """

    method: ClassVar[str]  # its key in METHODS
    settings: Any

    def __init__(self, network: Any = None) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="network")  # which takes a subclass's arguments too
        self.hparams.update(checkpoints.convert_scalars(self.hparams))
        if network is not None:
            self.network = network
        if is_dataclass(settings := getattr(network, "settings", None)):
            self.settings = network.settings = replace(
                settings,  # type: ignore[type-var]
                **checkpoints.convert_scalars(vars(settings)),
            )
        else:
            self.settings = InputSettings(
                self.hparams.get("image_size"), self.hparams.get("colour")
            )
        unstorable = {name for name, v in self.hparams.items() if not checkpoints.is_plain(v)}
        parameters = inspect.signature(type(self)).parameters
        self._unstored_settings = [  # which loading would silently reset to their defaults
            name
            for name in sorted(unstorable - vars(self.settings).keys())
            if name in parameters and self.hparams[name] is not parameters[name].default
        ]
        self.save_hyperparameters(
            asdict(self.settings), ignore=list(unstorable - vars(self.settings).keys())
        )
        self.provenance = provenance.UNTRAINED
        self._trained_steps = 0  # by any trainer, this process's or an earlier one

    def infer_input_settings(self, image_size: int | None, colour: bool | None) -> None:
        """Sets `image_size` and `colour` if the constructor of a user's method did not take them."""
        for name, value in (("image_size", image_size), ("colour", colour)):
            if getattr(self.settings, name, True) is None:
                self.settings = replace(self.settings, **{name: value})
                self.hparams[name] = value

    @property
    def attached_trainer(self) -> Trainer | None:
        try:
            return self.trainer
        except RuntimeError:  # which is how Lightning says that there is none
            return None

    @property
    def is_fitting(self) -> bool:
        trainer = self.attached_trainer
        return trainer is not None and trainer.state.fn == "fit" and not trainer.state.stopped

    @property
    def is_trained(self) -> bool:
        return self._trained_steps > 0

    @property
    def builtin_datamodule(self) -> Any:
        """The trainer's DataModule if it is one of this package's, or None for a user's loader."""
        datamodule = getattr(self.attached_trainer, "datamodule", None)
        return datamodule if hasattr(datamodule, "describe_provenance") else None

    @classmethod
    def is_custom_class(cls) -> bool:
        return cls is not METHODS[cls.method].module

    def setup(self, stage: str) -> None:
        datamodule = self.builtin_datamodule
        if stage == "test" and datamodule is not None:
            datamodule.require_unseen(self.provenance["trained_on"])
        if stage == "fit":
            current = datamodule.describe_provenance() if datamodule else provenance.CUSTOM_LOADER
            self.provenance = provenance.merge_training_sets(current, self.provenance)

    def inherit_provenance(self, record: dict[str, Any]) -> None:
        """Adds the training sets of a checkpoint's `record`, whose weights this module starts from."""
        self.provenance = provenance.merge_training_sets(self.provenance, record)

    def on_train_end(self) -> None:
        self._trained_steps = self.global_step

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        settings, seed = asdict(self.settings), os.environ.get("PL_GLOBAL_SEED")
        checkpoint[KEY] = {
            "format": FORMAT,
            "version": VERSION,
            "method": self.method,
            "class": get_import_path(type(self)) if self.is_custom_class() else None,
            "needs_class": self.overrides_forward() or self._has_custom_layers(),
            "model": settings,
            "own_settings": {k: v for k, v in self.hparams.items() if k not in settings},
            "unstored_settings": self._unstored_settings,
            "seed": None if seed is None else int(seed),
            "steps": self.global_step or self._trained_steps,
            **self.provenance,
        }

    @classmethod
    def overrides_forward(cls) -> bool:
        """Whether prediction needs this class, and not only a built-in method's network."""
        method = METHODS[cls.method]
        return not method.is_builtin or cls.forward is not method.module.forward

    def _has_custom_layers(self) -> bool:
        """Whether the network has a user's layer that its settings alone would not rebuild."""
        components = get_component_paths(vars(self.settings)).values()

        def is_custom(layer: nn.Module) -> bool:
            if any(re.split("[.:]", path)[-1] == type(layer).__name__ for path in components):
                return False
            return not is_library_layer(layer) or any(map(is_custom, layer.children()))

        return is_custom(self.network)

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint.update(migrate_checkpoint(checkpoint))  # Lightning goes on to read this dict
        record = checkpoint[KEY]
        self._trained_steps = record["steps"]
        self.infer_input_settings(record["model"].get("image_size"), record["model"].get("colour"))
        if self.is_fitting:
            self.inherit_provenance(record)
            return
        self.provenance = provenance.extract_provenance(record)
        if self.builtin_datamodule and self.trainer.state.fn == "test":
            self.builtin_datamodule.require_unseen(record["trained_on"])

    def restore_checkpoint(self, checkpoint: Checkpoint, strict: bool = True) -> None:
        """Loads a checkpoint's record and weights.

        All the weights that prediction needs must be there. Those that serve training alone, which
        an export drops, are loaded if present.
        """
        self.on_load_checkpoint(checkpoint)
        missing = set(checkpoint[KEY].get("unstored_settings", ())) - set(self._unstored_settings)
        if missing and self.overrides_forward():
            raise UserError(
                f"{type(self).__name__} was trained with a value of `{min(missing)}` that a checkpoint "
                "cannot store: only numbers, strings and lists of them are. Pass it again, to "
                "load_from_checkpoint or as a --model option of `test`."
            )
        predictor = self.network if METHODS[self.method].is_builtin else self
        checkpoints.load_weights(predictor, checkpoints.extract_network_weights(checkpoint), strict)
        checkpoints.load_weights(self, checkpoint["state_dict"], strict=False)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str] | IO[bytes],
        map_location: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **settings: Any,
    ) -> Self:
        """Returns the module in eval mode, with its stored settings unless `settings` replace them.

        Lightning's own method would use the defaults for an exported or a format 1 file. Loading
        is always safe, whatever `weights_only` is.
        """
        if isinstance(checkpoint_path, str | os.PathLike):
            checkpoint = checkpoints.read_checkpoint(Path(checkpoint_path).expanduser())
        else:
            checkpoint = checkpoints.read_checkpoint_stream(checkpoint_path, "The file")
        module = cls.from_checkpoint(checkpoint, strict is not False, **settings)
        return module.to(map_location if isinstance(map_location, str | torch.device) else "cpu")

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, strict: bool = True, /, **settings: Any
    ) -> Self:
        """As `load_from_checkpoint`, for a checkpoint that has been read."""
        record = checkpoint[KEY]
        if record["method"] != cls.method:
            raise UserError(f"This is a checkpoint of {record['method']}, not of {cls.method}.")
        if not cls.is_custom_class():
            checkpoints.require_builtin_class(record)
        # A stored import path is never imported: the caller or the class must name it again.
        paths = get_component_paths(record["model"])
        stored = {k: v for k, v in record["model"].items() if k not in paths}
        if cls.is_custom_class():
            stored |= record["own_settings"] | cls._get_placeholders(record)
            module = cls._instantiate_custom_class(stored, settings)
        else:
            module = cls(**stored | settings)
        require_components_named(paths, vars(module.settings))
        module.restore_checkpoint(checkpoint, strict)
        return module.eval()

    @classmethod
    def _get_placeholders(cls, record: dict[str, Any]) -> dict[str, Any]:
        """Returns empty values for required arguments that an export omitted because they held paths."""
        parameters = inspect.signature(cls).parameters
        return {
            name: placeholder
            for name, placeholder in record.get("redacted_settings", {}).items()
            if name in parameters and parameters[name].default is inspect.Parameter.empty
        }

    @classmethod
    def _instantiate_custom_class(cls, stored: dict[str, Any], arguments: dict[str, Any]) -> Self:
        """Calls the constructor with `arguments`, and the `stored` settings that it accepts."""
        signature = inspect.getfullargspec(cls.__init__)
        named = {k: v for k, v in stored.items() if k in signature.args + signature.kwonlyargs}
        if not signature.varkw:
            return cls(**named | arguments)
        try:
            return cls(**stored | arguments)
        except TypeError:
            # The class passes some settings to its base class itself, so they arrived twice. Those
            # have their stored value without being passed.
            implied = cls(**named | arguments).hparams
            remaining = {k: v for k, v in stored.items() if implied.get(k) != v}
            return cls(**remaining | named | arguments)
