"""Stores a frozen trunk's features on disk, so that `fit` and `test` compute each crop's once."""

import hashlib
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from faceparts.nn.frozen_trunk import FrozenTrunk, PooledBackbone
from faceparts.nn.precision import autocast_if_supported, has_fast_bf16
from faceparts.paths import get_cache_directory

_BATCH_SIZE = 16
_LOCK_TIMEOUT = 60  # seconds to wait for another process's write


def _compute_digest(tensors: Iterable[Tensor], prefix: str = "") -> str:
    digest = hashlib.sha256(prefix.encode())
    for tensor in tensors:
        digest.update(tensor.float().contiguous().numpy(force=True).data)
    return digest.hexdigest()[:32]


class FeatureCache:
    """Memoizes a `PooledBackbone` by the pixels of each image, in one SQLite file per backbone."""

    def __init__(self, pooled_backbone: PooledBackbone, device: torch.device) -> None:
        self._pooled_backbone = pooled_backbone
        precision = "bf16" if has_fast_bf16(device) else "float32"
        weights = pooled_backbone.state_dict().values()
        digest = _compute_digest(weights, repr(pooled_backbone.configuration))
        self._path = get_cache_directory() / "features" / f"{digest}-{precision}.sqlite"
        self._path.parent.mkdir(parents=True, exist_ok=True)

    @torch.no_grad()
    def load_features(self, images: Tensor) -> Tensor:
        """Returns the features of [B, C, S, S] images, and stores those that it had to compute."""
        keys = [_compute_digest([image]) for image in images.cpu()]
        with closing(sqlite3.connect(self._path, _LOCK_TIMEOUT)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS features (key PRIMARY KEY, value)")
            query = "SELECT key, value FROM features WHERE key = ?"
            stored = dict(row for key in keys for row in database.execute(query, [key]))
            if missing := {key: index for index, key in enumerate(keys) if key not in stored}:
                values = self._compute_features(images[list(missing.values())])
                computed = dict(zip(missing, values, strict=True))
                with database:
                    database.executemany("REPLACE INTO features VALUES (?, ?)", computed.items())
                stored |= computed
        rows = np.stack([np.frombuffer(stored[key], np.float16) for key in keys])
        return torch.from_numpy(rows).to(images).view(-1, *self._pooled_backbone.output_shape)

    def _compute_features(self, images: Tensor) -> list[bytes]:
        with autocast_if_supported(images):
            features = torch.cat([self._pooled_backbone(x) for x in images.split(_BATCH_SIZE)])
        return [row.tobytes() for row in features.half().numpy(force=True)]


class FeatureCaching(Callback):
    """Gives each `FrozenTrunk` a `FeatureCache`, for as long as its inputs are stored crops.

    Random warps or colours make every input unique, and a user's loader may apply them.
    """

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        data = pl_module.builtin_datamodule
        if data and not (data.rotation or data.zoom or data.shift or data.recolour):
            self.on_test_start(trainer, pl_module)

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        if pl_module.builtin_datamodule:
            for trunk in _find_trunks(pl_module):
                cache = FeatureCache(trunk.pooled_backbone, pl_module.device)
                trunk.load_cached_features = cache.load_features

    def teardown(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        for trunk in _find_trunks(pl_module):
            trunk.load_cached_features = None

    on_exception = teardown


def _find_trunks(module: LightningModule) -> list[FrozenTrunk]:
    return [layer for layer in module.modules() if isinstance(layer, FrozenTrunk)]
