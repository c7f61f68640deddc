"""The record of the data that a module's weights were trained on, which guards `test` against leaks."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

Provenance = Mapping[str, Any]  # the entries of a checkpoint's record that UNTRAINED lists

UNTRAINED: Provenance = {"data": {}, "split": None, "data_hash": None, "trained_on": []}
CUSTOM_LOADER: Provenance = {
    **UNTRAINED,
    "trained_on": [{"dataset": None, "subset": None, "root": None}],
}


def extract_provenance(record: Mapping[str, Any]) -> Provenance:
    return {key: record.get(key) for key in UNTRAINED}


def merge_training_sets(provenance: Provenance, inherited: Provenance) -> Provenance:
    """Adds to `provenance` the training sets of weights that it started from."""
    training_sets = list(provenance["trained_on"])
    for candidate in inherited["trained_on"]:
        if not any(_are_equal(candidate, existing) for existing in training_sets):
            training_sets.append(candidate)
    return {**provenance, "trained_on": training_sets}


def _are_equal(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return first.keys() == second.keys() and all(
        torch.equal(value.cpu(), second[key].cpu())
        if isinstance(value, Tensor)
        else value == second[key]
        for key, value in first.items()
    )
