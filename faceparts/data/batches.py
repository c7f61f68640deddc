"""Loaders that fetch whole batches, and so need no worker processes or collation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

import numpy as np

Batch = TypeVar("Batch")


@dataclass
class SequentialBatchLoader(Generic[Batch]):
    """Yields every row once, in order.

    Attributes:
        rows: [N] row indices into the cache.
        batch_size: Rows per batch. The last batch may be smaller.
        fetch: Loads the batch for an array of row indices.
    """

    rows: np.ndarray
    batch_size: int
    fetch: Callable[[np.ndarray], Batch]

    def __len__(self) -> int:
        return -(-len(self.rows) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        for start in range(0, len(self.rows), self.batch_size):
            yield self.fetch(self.rows[start : start + self.batch_size])


@dataclass
class RandomBatchLoader(Generic[Batch]):
    """Yields batches from an infinite sequence of permutations of the rows, sharded by rank.

    A batch depends only on the seed, the epoch, the step and the rank, so a resumed run receives
    the same batches as an uninterrupted one.

    Attributes:
        rows: [N] row indices into the cache.
        batch_size: Rows per batch on each rank.
        fetch: Loads the batch for an array of row indices, given that batch's random generator.
        steps: Batches per epoch.
        seed: Seeds the permutations and each batch's generator.
        epoch: Returns the current epoch.
        rank: The global rank of this process.
        ranks: The world size.
    """

    rows: np.ndarray
    batch_size: int
    fetch: Callable[[np.ndarray, np.random.Generator], Batch]
    steps: int
    seed: int
    epoch: Callable[[], int]
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        self._get_permutation = lru_cache(maxsize=2)(
            lambda index: np.random.default_rng([self.seed, index]).permutation(self.rows)
        )

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Batch]:
        # The epoch is read at the first batch, which is after a checkpoint has been restored.
        first_step, row_count = self.epoch() * self.steps, len(self.rows)
        for step in range(first_step, first_step + self.steps):
            batch_index = step * self.ranks + self.rank
            indices = range(batch_index * self.batch_size, (batch_index + 1) * self.batch_size)
            rows = [self._get_permutation(i // row_count)[i % row_count] for i in indices]
            yield self.fetch(np.array(rows), np.random.default_rng([self.seed, batch_index, 1]))
