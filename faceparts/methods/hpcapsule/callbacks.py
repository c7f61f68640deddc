"""Keeps the grouping, and so Eq. 10's pseudo-labels, up to date as the autoencoder trains."""

from copy import deepcopy
from typing import TYPE_CHECKING, Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import WeightAveraging

from faceparts.io.checkpoints import NETWORK, Checkpoint
from faceparts.methods.hpcapsule.network import CapsuleNetwork
from faceparts.nn.modes import evaluation_mode

if TYPE_CHECKING:
    from faceparts.methods.hpcapsule.module import HPCapsule

_SAMPLE_SIZE = 256  # training faces, before mirroring


class PseudoLabelCallback(Callback):
    """Fits the grouping on a fixed sample of training faces, after each epoch and as each stage begins.

    Until stage 2 has begun it starts from scratch. After that it starts from the last clusters,
    since the TPM has learned their indices.
    """

    def setup(self, trainer: Trainer, pl_module: "HPCapsule", stage: str) -> None:  # type: ignore[override]
        if stage != "fit":
            return
        batches = pl_module.sample_training_batches(_SAMPLE_SIZE)
        images = torch.cat([batch["image"] for batch in batches])
        foreground = torch.cat([batch["foreground"] for batch in batches])
        # With their mirror images, so that the left and right sides are grouped alike.
        self.images, self.foreground = (torch.cat([x, x.flip(-1)]) for x in (images, foreground))
        datamodule = pl_module.builtin_datamodule
        self.mean_foreground = (
            datamodule.compute_mean_foreground() if datamodule else foreground.mean(0)
        )

    def on_train_start(self, trainer: Trainer, pl_module: "HPCapsule") -> None:  # type: ignore[override]
        pl_module.network.encoder.initialize_from_data(self.mean_foreground)
        _broadcast_buffers(trainer, pl_module.network)
        # The first validation needs a grouping. With no stage 1, the first batch fits it.
        if trainer.global_step == 0 and pl_module.schedule.switch_step:
            self._update_grouping(trainer, pl_module.network, reinitialize=True)

    def on_train_batch_start(  # type: ignore[override]
        self, trainer: Trainer, pl_module: "HPCapsule", batch: Any, batch_idx: int
    ) -> None:
        pl_module.network.parser_trained.fill_(pl_module.trains_parser)
        if trainer.global_step == pl_module.schedule.switch_step:
            self._update_grouping(trainer, pl_module.network, reinitialize=True)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: "HPCapsule") -> None:  # type: ignore[override]
        self._update_grouping(trainer, pl_module.network, reinitialize=pl_module.stage == 1)
        sizes = pl_module.network.grouping.count_cluster_sizes()
        metrics = {f"clusters/size_{index + 1}": size for index, size in enumerate(sizes)}
        for logger in trainer.loggers:  # `log` would write them after the epoch's checkpoint
            logger.log_metrics(metrics, step=trainer.global_step - 1)

    def on_train_end(self, trainer: Trainer, pl_module: "HPCapsule") -> None:  # type: ignore[override]
        if any(isinstance(callback, WeightAveraging) for callback in trainer.callbacks):  # type: ignore[attr-defined]
            # It has just given the module the averaged weights.
            self._update_grouping(trainer, pl_module.network, reinitialize=False)

    def on_save_checkpoint(  # type: ignore[override]
        self, trainer: Trainer, pl_module: "HPCapsule", checkpoint: Checkpoint
    ) -> None:
        if "current_model_state" not in checkpoint:
            return
        # WeightAveraging has put its average in `state_dict`, beside an earlier grouping.
        weights, network = checkpoint["state_dict"], deepcopy(pl_module.network)
        network.load_state_dict({key: weights[NETWORK + key] for key in network.state_dict()})
        with torch.random.fork_rng():  # saving must not change the training that follows
            self._fit_grouping(network, reinitialize=False)
        checkpoint["state_dict"] = weights | network.state_dict(prefix=NETWORK)

    def _update_grouping(
        self, trainer: Trainer, network: CapsuleNetwork, reinitialize: bool
    ) -> None:
        self._fit_grouping(network, reinitialize)
        _broadcast_buffers(trainer, network)

    def _fit_grouping(self, network: CapsuleNetwork, reinitialize: bool) -> None:
        device = network.parser_trained.device
        with evaluation_mode(network):
            network.fit_grouping(self.images.to(device), self.foreground.to(device), reinitialize)


def _broadcast_buffers(trainer: Trainer, network: CapsuleNetwork) -> None:
    """K-means is random, so every rank takes the result of rank 0."""
    if trainer.world_size > 1:
        buffers = list(network.buffers())
        values = trainer.strategy.broadcast([buffer.cpu() for buffer in buffers])
        for buffer, value in zip(buffers, values, strict=True):
            buffer.copy_(value)
