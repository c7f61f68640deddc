"""The training step, the logging and the optimizer that every method shares."""

from collections.abc import Callable, Generator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import torch
from lightning.fabric.utilities.data import has_len
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor

from faceparts.errors import UserError
from faceparts.methods import cuda_graph
from faceparts.methods.optimization import build_optimizer_config, compute_lr_multiplier
from faceparts.methods.storable import StorableModule
from faceparts.nn.modes import evaluation_mode
from faceparts.types import Number, convert_to_floats, get_channel_count

MONITOR = "val/loss"  # selects best.ckpt, unless there is a val/rank1
_DEFAULT_LEARNING_RATE = 1e-3


class MethodModule(StorableModule):
    """Trains on the weighted sum of `loss_terms`.

    A constructor argument named `x_weight` weighs the term `x`. A term with no weight counts once,
    and a weight with no term is an error.

    Attributes:
        replayable: Lets a GPU replay the step as a CUDA graph. It is not inherited: a class sets it
            if its `loss_terms` never synchronizes with the GPU, logs nothing, and reads no changing
            Python value but `stage` and `scheduled_now`.
        loss_weights: The weight of each loss term, by its name.
    """

    replayable: bool = False

    def __init__(self, network: Any = None) -> None:
        super().__init__(network)
        self.loss_weights = _extract_loss_weights(self.hparams)
        self._graphed_step = cuda_graph.GraphedStep()

    def loss_terms(self, batch: Any) -> dict[str, Tensor]:
        """Returns unweighted scalars by name. They are logged as train/<name> and val/<name>."""
        raise UserError(f"{type(self).__name__} must define loss_terms(batch).")

    def scheduled(self) -> dict[str, float]:
        """Returns the numbers that change with the step, for `loss_terms` to read in `scheduled_now`."""
        return {}

    @property
    def scheduled_now(self) -> Mapping[str, Number]:
        """The result of `scheduled`, or in a replayed step the tensors that hold it."""
        return self._graphed_step.scheduled_values or self.scheduled()

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor | None:
        batch = self.preprocess_batch(batch)
        if self.global_step == 0:
            if self.overrides_forward():
                with evaluation_mode(self):
                    self.validate_outputs(batch["image"])
            terms = self.add_total_loss(self._validate_terms(self.loss_terms(batch), batch))
        elif self.replayable and cuda_graph.can_capture_graph(self):
            terms = self._graphed_step(self, batch)
        else:
            terms = self.add_total_loss(self.loss_terms(batch))
        if self.is_logging_step:
            self._log_terms("train", terms, len(batch["image"]))
        if isinstance(getattr(self.attached_trainer, "strategy", None), DDPStrategy):
            # DDP needs a gradient for every parameter, and some are idle, as the TPM's in stage 1.
            return terms["loss"] + 0 * sum(p.sum() for p in self.parameters() if p.requires_grad)
        return terms["loss"]

    def validation_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor | None:
        batch = self.preprocess_batch(batch)
        terms = self.add_total_loss(self.loss_terms(batch))
        self._log_terms("val", terms, len(batch["image"]))
        return terms["loss"]

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Any:
        return self(convert_to_floats(batch)["image"])

    def add_total_loss(self, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        """Returns the terms, with their weighted sum as `loss`."""
        weighted = [self.loss_weights.get(name, 1.0) * term for name, term in terms.items()]
        return terms | {"loss": torch.stack(weighted).sum()}

    def preprocess_batch(self, batch: Any) -> Any:
        """Converts any loader's batch to the dict of float tensors that `loss_terms` receives."""
        batch = convert_to_floats(batch)
        self.require_input_shape(batch["image"])
        return batch

    def require_input_shape(self, images: Tensor) -> None:
        self.infer_input_settings(images.shape[-1], colour=images.shape[1:2] != (1,))
        size, channels = self.settings.image_size, get_channel_count(self.settings)
        if images.shape[1:] != (channels, size, size):
            raise UserError(
                f"This {type(self).__name__} takes images of [B, {channels}, {size}, {size}], not "
                f"{list(images.shape)}. Give it and the data the same image_size and colour."
            )

    def validate_outputs(self, images: Tensor) -> None:
        """Raises UserError if a user's `forward` breaks its task's contract on these images."""

    def list_later_terms(self, batch: Any) -> set[str]:
        """Returns the names of the loss terms that a later stage of training will have."""
        return set()

    def _validate_terms(self, terms: dict[str, Tensor], batch: Any) -> dict[str, Tensor]:
        if not isinstance(terms, dict) or not terms:
            raise UserError("loss_terms must return a dict of scalar tensors, with at least one.")
        for name, term in terms.items():
            if name == "loss":
                raise UserError("Rename the loss term 'loss': that is the name of the total.")
            if not isinstance(term, Tensor) or term.dim():
                actual = (
                    list(term.shape) if isinstance(term, Tensor) else f"a {type(term).__name__}"
                )
                raise UserError(f"The loss term {name!r} must be a scalar tensor, but is {actual}.")
        builtin_weights = _extract_loss_weights(vars(self.settings))
        unused = self.loss_weights.keys() - terms.keys() - builtin_weights.keys()
        if unused and (unused := unused - self.list_later_terms(batch)):
            raise UserError(
                f"There is a weight for {', '.join(sorted(unused))}, but the loss terms are "
                f"{', '.join(terms)}. Fix the name, or return a zero while the term is inactive."
            )
        return terms

    def _log_terms(self, prefix: str, terms: dict[str, Tensor], batch_size: int) -> None:
        values = {f"{prefix}/{name}": term.detach() for name, term in terms.items()}
        self.log_dict(values, batch_size=batch_size)

    @property
    def is_logging_step(self) -> bool:
        """Whether a logger or a callback will read this step. Logging every step would cost 10%."""
        if (trainer := self.attached_trainer) is None:
            return False
        step = self.global_step + 1
        interval: int = trainer.log_every_n_steps  # type: ignore[attr-defined]
        is_last = trainer.is_last_batch or step == trainer.max_steps
        return is_last or bool(interval and not step % interval)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and not self.training:  # as load_from_checkpoint leaves it
            self.train()

    def on_train_end(self) -> None:
        super().on_train_end()
        self._graphed_step = cuda_graph.GraphedStep()  # which frees the graph's memory

    def iterate_custom_loader(self) -> Generator[Any, None, None]:
        """Yields the preprocessed batches of a user's training loader. Call it in `setup`."""
        # Reading `total_steps` also makes the trainer create its loader.
        batch_limit = self.total_steps * self.trainer.accumulate_grad_batches
        loader: Any = self.trainer.train_dataloader
        batches: Any = loader if has_len(loader) else islice(loader, batch_limit)  # if endless
        try:
            for batch in batches:
                batch = self.preprocess_batch(batch)
                if batch["image"].min() < -0.5 or batch["image"].max() > 1.5:
                    raise UserError(
                        "Images must be bytes, or floats from 0 to 1. Do not normalise them."
                    )
                yield batch
        finally:
            if getattr(loader, "persistent_workers", False):
                iter(loader)  # rewinds the one iterator that it shares with the trainer

    def layers_changed(self) -> None:
        """Call it after `setup` adds or resizes a layer whose size depends on the data.

        WeightAveraging copies the module before the module's `setup`, so it must copy it again.
        """
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, WeightAveraging):
                callback.setup(self.trainer, self, "fit")

    @property
    def total_steps(self) -> int:
        """The number of optimizer steps that the trainer will take."""
        steps = self.trainer.estimated_stepping_batches
        if not 0 <= steps < float("inf"):
            raise UserError("The learning-rate schedule needs an end. Give the Trainer max_steps.")
        return max(int(steps), 1)

    def configure_optimizers(self) -> Any:
        """AdamW, with the constructor's `learning_rate` and `weight_decay` if it takes them."""
        group = {
            "params": self.parameters(),
            "lr": self.hparams.get("learning_rate", _DEFAULT_LEARNING_RATE),
            "weight_decay": self.hparams.get("weight_decay", 0.0),
        }
        return self.build_optimizer([group])

    def build_optimizer(
        self,
        groups: list[dict[str, Any]],
        lr_multiplier: Callable[[int], float] | None = None,
        muon: bool = False,
    ) -> Any:
        """Calls `build_optimizer_config`. By default the schedule spans `total_steps`."""
        lr_multiplier = lr_multiplier or partial(
            compute_lr_multiplier, total_steps=self.total_steps
        )
        # Lightning refuses to clip gradients for a fused optimizer under mixed precision.
        fused = self.device.type in ("cpu", "cuda") and "mixed" not in self.trainer.precision
        return build_optimizer_config(groups, self.parameters(), lr_multiplier, muon, fused)


class GradientFreeModule(MethodModule):
    """A method with no loss to descend. Its `fit` still makes a run that `test` can score."""

    def __init__(self, network: Any = None) -> None:
        super().__init__(network)
        self.automatic_optimization = False
        # Lightning counts steps by its optimizer, and DDP needs a parameter.
        self.placeholder = torch.nn.Parameter(torch.zeros(()))

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD([self.placeholder], lr=0)

    def observe_batch(self, batch: Any) -> None:
        """Collects what the method needs from a training batch."""

    def training_step(self, batch: Any, batch_idx: int = 0) -> None:
        with torch.no_grad():
            self.observe_batch(self.preprocess_batch(batch))
        self.optimizers().step()  # type: ignore[union-attr]

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        """There is no loss to validate."""


def _extract_loss_weights(settings: Mapping[str, Any]) -> dict[str, float]:
    return {
        name.removesuffix("_weight"): value
        for name, value in settings.items()
        if name.endswith("_weight") and value is not None
    }
