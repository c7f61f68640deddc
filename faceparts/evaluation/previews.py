"""Preview images after each epoch, for the run directory and for loggers that accept them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from lightning import Callback, LightningModule, Trainer
from PIL import Image
from torch import Tensor

from faceparts import draw
from faceparts.io.files import write_atomically
from faceparts.nn.modes import evaluation_mode
from faceparts.types import convert_to_floats

_FACE_COUNT = 12
_CELL_SIZE = 128  # pixels


@dataclass
class Preview:
    """One epoch's visualizations.

    Attributes:
        pictures: Images by name.
        faces: [B, 3, H, W] the inputs, for loggers that render their own mask overlays.
        labels: [B, H, W] the part labels of `faces`.
    """

    images: dict[str, Image.Image]
    faces: Tensor | None = None
    labels: Tensor | None = None

    @classmethod
    def from_parts(cls, faces: Tensor, labels: Tensor, *extra_rows: Tensor) -> "Preview":
        """Builds the image grid `parts`: the faces, any `extra_rows`, then the label overlays."""
        images = torch.cat([faces, *extra_rows, draw.overlay(faces, labels)])
        return cls({"parts": draw.sheet(images, len(faces), _CELL_SIZE)}, faces, labels)


@runtime_checkable
class PreviewLogger(Protocol):
    def log_preview(self, preview: Preview, step: int) -> None: ...


class PreviewCallback(Callback):
    """Renders the first validation faces, or training faces if there is no validation.

    In the log directory, `previews/<name>.png` is the latest image and `previews/epochs/` has every
    epoch's. With no logger, nothing is written.

    Args:
        render_preview: Maps a batch to its Preview.
    """

    def __init__(self, render_preview: Callable[[Any], Preview]) -> None:
        self.render_preview = render_preview
        self._batch: dict[str, Tensor] = {}

    def _store_batch(self, batch: Any) -> None:
        self._batch = {
            name: values[:_FACE_COUNT]
            for name, values in convert_to_floats(batch).items()
            if isinstance(values, Tensor)
        }

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if not self._batch:
            self._store_batch(batch)

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if batch_idx == dataloader_idx == 0:
            self._store_batch(batch)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.loggers or trainer.fast_dev_run or not self._batch:  # type: ignore[attr-defined]
            return
        # `log_dir` broadcasts, so every rank must read it.
        directory = Path(trainer.log_dir or trainer.default_root_dir) / "previews"
        if not trainer.is_global_zero:
            return
        with evaluation_mode(pl_module):
            preview = self.render_preview(self._batch)
        (directory / "epochs").mkdir(parents=True, exist_ok=True)
        for name, image in preview.images.items():
            for file_name in (f"{name}.png", f"epochs/{name}-{trainer.current_epoch:03d}.png"):
                with write_atomically(directory / file_name) as stream:
                    image.save(stream, "PNG", compress_level=1)
        for logger in trainer.loggers:
            if isinstance(logger, PreviewLogger):
                logger.log_preview(preview, trainer.global_step)
