"""A callback that saves each rank's final state, for the test of distributed training."""

import torch
from lightning import Callback


class RankSpy(Callback):
    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.images = batch["image"]

    def on_train_end(self, trainer, pl_module):
        state = {name: weights.detach() for name, weights in pl_module.named_parameters()}
        if hasattr(pl_module, "stage"):
            state |= {"stage": torch.tensor([pl_module.stage, pl_module.schedule.switch_step])}
            state |= {
                "clusters": pl_module.network.grouping.assignment,
                "detail": pl_module.network.subpart_weights,
            }
        torch.save(state | {"images": self.images}, f"rank{trainer.global_rank}.pt")
