"""Starts a new run from another run's checkpoint."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from faceparts.errors import UserError
from faceparts.io.checkpoints import (
    KEY,
    Checkpoint,
    extract_network_weights,
    load_weights,
    require_builtin_class,
)
from faceparts.io.plugins import is_import_path
from faceparts.methods import resolve_module_class
from faceparts.methods.hpcapsule.extensions.dense.checkpoints import DENSE_METHOD, extract_capsules
from faceparts.methods.settings import COMPONENT_SETTINGS
from faceparts.training import checkpoints
from faceparts.training.command_line import CommandLine
from faceparts.training.experiment import DATASET_SPECIFIC_KEYS, Experiment, select_stored_settings
from faceparts.training.import_guard import build_import_error
from faceparts.training.stages import TWO_STAGE_METHOD, initialize_autoencoder

# The HP-Capsule settings that determine the shapes and the meaning of the autoencoder's weights.
_ARCHITECTURE_KEYS = ("subparts", "template_size", "template_scale", "width", "encoder", "trunk")


def build_experiment(argv: Sequence[str]) -> Experiment:
    """Parses the arguments of `fit`, with the settings that its starting checkpoint supplies."""
    command_line, stored_record, implied_flags = CommandLine(argv), None, []
    source = command_line.get_setting("ckpt_path")
    if source and not _is_own_checkpoint(str(source), command_line):
        implied_flags.append(f"--continued_from={source}")
    elif command_line.get_flag("stage1_ckpt") or command_line.get_flag("init_ckpt"):
        implied_flags.append("--continued_from=null")  # another run's config may set it
    method = command_line.get_setting("method")
    if record := _try_read_record(source):
        # A recipe's `method` does not count: our class would drop the subclass's losses.
        if record["class"] and not (command_line.get_flag("method") or is_import_path(method)):
            raise build_import_error(source, "method", record["class"])
        stored_record = select_stored_settings(record, source, command_line)
        if not method:
            method = record["method"]
            implied_flags.append(f"--method={method}")
    init_source = None if source else command_line.get_setting("init_ckpt")
    if autoencoder_source := command_line.get_setting("stage1_ckpt") or init_source:
        record = _try_read_record(autoencoder_source, capsules_only=True)
    architecture = {}
    module_class = resolve_module_class(str(method or command_line.method))
    if record and record["method"] == module_class.method == TWO_STAGE_METHOD:
        architecture = {k: v for k, v in record["model"].items() if k in _ARCHITECTURE_KEYS}
        if is_import_path(command_line.get_setting("model.encoder")):
            architecture.pop("encoder", None)
    elif record and (record["method"], module_class.method) == (TWO_STAGE_METHOD, DENSE_METHOD):
        architecture = {"capsule_settings": json.dumps(record["model"])}
        implied_flags += _list_inherited_data_flags(record, command_line)
    return Experiment("fit", [*implied_flags, *argv], stored_record, architecture)


def _list_inherited_data_flags(record: dict[str, Any], command_line: CommandLine) -> list[str]:
    """Returns the flags that select the capsules' data set and split, unless the command names one.

    An exported checkpoint has no `root`, and the name of a user's reader is never taken from a file.
    """
    data = record["data"]
    has_own_data = command_line.has_setting("data.dataset") or command_line.has_setting("data.root")
    if has_own_data or not data.get("root") or is_import_path(data["dataset"]):
        return []
    return [
        f"--data.{key}={data[key]}"
        for key in ("dataset", *DATASET_SPECIFIC_KEYS)
        if data.get(key) is not None and not command_line.has_setting(f"data.{key}")
    ]


def _is_own_checkpoint(source: str, command_line: CommandLine) -> bool:
    """Returns whether `source` is in the run's own directory, as when Lightning's users resume."""
    run_dir = command_line.get_setting("run_dir")
    parent = Path(source).expanduser().resolve().parent
    return bool(run_dir) and parent.parent == Path(str(run_dir)).expanduser().resolve()


def _try_read_record(source: object, capsules_only: bool = False) -> dict[str, Any] | None:
    if source:
        with suppress(UserError):  # reported later, unless the run no longer needs the file
            checkpoint = checkpoints.read_checkpoint(checkpoints.locate_checkpoint(str(source)))
            return dict((extract_capsules(checkpoint) if capsules_only else checkpoint)[KEY])
    return None


def load_start_weights(experiment: Experiment) -> Path | None:
    """Loads the weights that a new run starts from into `experiment.model`.

    Returns:
        The checkpoint whose optimizer and step Lightning must restore, if there is one.
    """
    config = experiment.config
    if source := config.stage1_ckpt or config.init_ckpt:
        _load_autoencoder(experiment, source)
    if not (source := config.ckpt_path or config.continued_from):
        return None
    path = checkpoints.locate_checkpoint(source)
    checkpoint = checkpoints.read_checkpoint(path)
    if "optimizer_states" not in checkpoint:
        raise UserError(f"{path} has no optimizer state. Use a last.ckpt, or --stage1_ckpt.")
    if not checkpoint[KEY].get("needs_class"):  # a user's method need not have a `network`
        load_weights(experiment.model.network, extract_network_weights(checkpoint))
    return path


def _load_autoencoder(experiment: Experiment, source: str) -> None:
    path = checkpoints.locate_checkpoint(source)
    whole_checkpoint = checkpoints.read_checkpoint(path)
    checkpoint = extract_capsules(whole_checkpoint)
    record, method = checkpoint[KEY], experiment.model.method
    if record["method"] != TWO_STAGE_METHOD or method not in (TWO_STAGE_METHOD, DENSE_METHOD):
        raise UserError(
            "--init_ckpt and --stage1_ckpt are for HP-Capsule runs and checkpoints only."
        )
    if method == DENSE_METHOD:
        require_builtin_class(record)
        load_weights(experiment.model.network.capsules, extract_network_weights(checkpoint))
        experiment.model.inherit_provenance(record)
        if experiment.model.settings.pretrained_student:
            _load_student(experiment.model, whole_checkpoint)
        return
    image_size, encoder = record["model"]["image_size"], record["model"]["encoder"]
    has_residual_trunk = not (record["model"]["trunk"] or is_import_path(encoder))
    if image_size != experiment.datamodule.image_size and not has_residual_trunk:
        raise UserError(
            f"The weights in {source} are for {image_size} px, and their encoder cannot be converted "
            f"to another size. Use --data.image_size {image_size}, or train from scratch with "
            "--config hpcapsule."
        )
    components = {}
    for name in COMPONENT_SETTINGS:
        if is_import_path(stored_value := record["model"].get(name)):
            components[name] = experiment.model.hparams.get(name)  # which the user has named
            if not is_import_path(components[name]):
                raise build_import_error(source, f"model.{name}", stored_value)
    record["needs_class"] = False  # the stored network predicts nothing here
    network = checkpoints.load_network(checkpoint, **components)
    initialize_autoencoder(experiment.model, network, record, bool(experiment.config.stage1_ckpt))


def _load_student(module: Any, checkpoint: Checkpoint) -> None:
    """Copies the student of `checkpoint`, or of the shipped weights if that has only capsules."""
    if checkpoint[KEY]["method"] != DENSE_METHOD:
        checkpoint = checkpoints.read_checkpoint(checkpoints.SHIPPED)
    student, stored = module.network.student, extract_network_weights(checkpoint)
    weights = student.state_dict()
    for key, initial in weights.items():  # the point head may be absent, or have another size
        if (value := stored.get(f"student.{key}")) is not None and value.shape == initial.shape:
            weights[key] = value
    load_weights(student, weights)
    module.inherit_provenance(checkpoint[KEY])


@contextmanager
def explain_restore_errors(trainer: Trainer) -> Iterator[None]:
    """Raises UserError in place of torch's error if the checkpoint does not match the module.

    The comparison cannot precede `fit`, since `setup` may add layers.
    """
    try:
        yield
    except (RuntimeError, ValueError):
        path = trainer.ckpt_path  # None until `setup` has succeeded
        if path is None or not (
            mismatch := _find_mismatch(trainer, checkpoints.read_checkpoint(Path(path)))
        ):
            raise
        raise UserError(
            f"{path} cannot be continued with other layers, another optimizer or another number "
            f"of identities: {mismatch}."
        ) from None


def _find_mismatch(trainer: Trainer, checkpoint: Checkpoint) -> str | None:
    """Describes the first difference in the keys, tensor shapes or optimizer parameter groups."""
    if not trainer.optimizers:  # they are built after the weights are restored
        stored, expected = checkpoint["state_dict"], trainer.lightning_module.state_dict()
        if key := min(stored.keys() ^ expected.keys(), default=None):
            return f"only the {'checkpoint' if key in stored else 'module'} has {key}"
        for key, tensor in expected.items():
            if isinstance(tensor, torch.Tensor) and tensor.shape != stored[key].shape:
                return f"{key} has shape {list(stored[key].shape)}, not {list(tensor.shape)}"
        return None
    stored_sizes = [
        len(group["params"])
        for state in checkpoint["optimizer_states"]
        for group in state["param_groups"]
    ]
    expected_sizes = [len(group["params"]) for group in _get_parameter_groups(trainer)]
    if stored_sizes != expected_sizes:
        return f"its parameter groups have {stored_sizes} tensors, not {expected_sizes}"
    return None


class RequireReachableBudget(Callback):
    """Refuses a step budget at which the continued run would not end.

    Lightning estimates the budget as if the checkpoint's epochs had been as long as this run's.
    """

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        step, budget = trainer.global_step, trainer.estimated_stepping_batches
        epoch_steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        final_step = math.inf
        if (max_epochs := trainer.max_epochs or -1) > 0:
            step_offset = step - trainer.current_epoch * epoch_steps
            is_mid_epoch = trainer.fit_loop.restarted_mid_epoch and 0 < step_offset <= epoch_steps
            final_step = max_epochs * epoch_steps + (0 if is_mid_epoch else step_offset)
        if final_step != budget and not trainer.max_steps == budget <= final_step:
            raise UserError(
                f"The checkpoint's {step} steps were in epochs of another length, so set the whole "
                "budget in steps: --trainer.max_steps N --trainer.max_epochs -1."
            )


class KeepLearningRates(Callback):
    """Keeps this run's learning rates and weight decay, where Lightning restores the checkpoint's."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._requested_groups = [dict(group) for group in _get_parameter_groups(trainer)]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        groups = _get_parameter_groups(trainer)
        for group, requested in zip(groups, self._requested_groups, strict=True):
            peak_lr, stored_peak_lr = _get_peak_lr(requested), _get_peak_lr(group)
            if stored_peak_lr != peak_lr:
                group.update(initial_lr=peak_lr, lr=peak_lr * group["lr"] / (stored_peak_lr or 1))
            if "weight_decay" in requested:
                group["weight_decay"] = requested["weight_decay"]
        for config in trainer.lr_scheduler_configs:
            scheduler = config.scheduler
            scheduler.base_lrs = list(map(_get_peak_lr, scheduler.optimizer.param_groups))


def _get_peak_lr(group: dict[str, Any]) -> Any:
    return group.get("initial_lr", group["lr"])


def _get_parameter_groups(trainer: Trainer) -> list[dict[str, Any]]:
    return [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
