"""The crops and their foregrounds as uint8: memory-mapped from the cache, or held on the device."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from faceparts.detection.foreground import estimate_foreground

_MAX_FREE_MEMORY_FRACTION = 0.25  # training needs the remainder
_ROWS_PER_UPLOAD = 512


class ImageStore:
    """Reads batches of images from the cache's memory-mapped columns."""

    def __init__(self, columns: dict[str, np.ndarray]) -> None:
        self.columns = columns

    def load_images(self, rows: np.ndarray) -> Tensor:
        """Returns the [B, C, H, W] uint8 crops at the indices `rows`."""
        return torch.from_numpy(self.columns["image"][rows])

    def load_foregrounds(self, rows: np.ndarray) -> Tensor:
        """Returns [B, H, W] uint8 foregrounds: each crop's mask, or an estimate if it has none."""
        if "foreground" in self.columns:
            return torch.from_numpy(self.columns["foreground"][rows])
        # The column is absent if every crop has a mask, and from caches of view pairs.
        if "mask" not in self.columns:
            return estimate_foreground(self.load_images(rows))
        masks = torch.from_numpy(self.columns["mask"][rows])
        if (lacks_mask := ~self.columns["has_mask"][rows]).any():
            masks[torch.from_numpy(lacks_mask)] = estimate_foreground(
                self.load_images(rows[lacks_mask])
            )
        return masks

    def to_device(self, device: torch.device) -> "ImageStore":
        """Returns a copy in the memory of `device` if that is a GPU with room, and otherwise self."""
        images = self.columns["image"]
        required_bytes = images.nbytes + images[:, 0].nbytes
        if device.type != "cuda":
            return self
        fits = required_bytes < _MAX_FREE_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        return DeviceImageStore(self, device) if fits else self


class DeviceImageStore(ImageStore):
    """Holds all images on a device, so that a batch needs only an asynchronous copy of indices."""

    def __init__(self, source: ImageStore, device: torch.device) -> None:
        super().__init__(source.columns)
        self._source, self._device = source, device
        self._images = self._upload(source.load_images, self.columns["image"].shape)

    @cached_property
    def _foregrounds(self) -> Tensor:
        """Uploaded at first use, since training on view pairs never reads them."""
        return self._upload(self._source.load_foregrounds, self._images[:, 0].shape)

    def load_images(self, rows: np.ndarray) -> Tensor:
        return self._images[self._upload_indices(rows)]

    def load_foregrounds(self, rows: np.ndarray) -> Tensor:
        return self._foregrounds[self._upload_indices(rows)]

    def _upload(self, load: Callable[[np.ndarray], Tensor], shape: tuple[int, ...]) -> Tensor:
        values = torch.empty(shape, dtype=torch.uint8, device=self._device)
        for start in range(0, len(values), _ROWS_PER_UPLOAD):
            stop = min(start + _ROWS_PER_UPLOAD, len(values))
            values[start:stop] = load(np.arange(start, stop))
        return values

    def _upload_indices(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows).to(self._device, non_blocking=True)
