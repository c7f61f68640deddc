"""The model card's figures that `faceparts test` does not give: `python -m benchmarks.parts --help`."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from jsonargparse import auto_cli

import faceparts
from benchmarks import part_accuracy
from benchmarks.measure import limit_to_one_core, measure_interleaved, print_header, print_row
from benchmarks.part_steadiness import print_agreement_by_race
from faceparts.inference.model import Model

_CALLS_PER_READING = 20


def print_segmentation_time(model: Model) -> None:
    """Prints the CPU time for one crop's masks and points, beside that of the capsules alone."""
    network, crop = model.network, torch.rand(1, 3, model.image_size, model.image_size)

    @torch.inference_mode()
    def measure_milliseconds(function: Callable[[], object]) -> float:
        start = time.process_time()
        for _ in range(_CALLS_PER_READING):
            function()
        return 1000 * (time.process_time() - start) / _CALLS_PER_READING

    functions = {
        "Traced parts": partial(network.segment, crop),
        "Traced parts and the hierarchy": partial(network, crop),
        "The capsules alone": partial(network.capsules.segment, network.downsample_images(crop)),
    }
    with limit_to_one_core():
        timers = (partial(measure_milliseconds, function) for function in functions.values())
        durations = measure_interleaved(*timers, rounds=9)
    print_header("One face's masks and points, on one core", "Output", "CPU ms")
    for row in zip(functions, durations, strict=True):
        print_row(*row)


def print_tables(
    weights: str = "shipped",
    helen: Path | None = None,
    london: Path | None = None,
    cfp: Path | None = None,
    mtfl: Path | None = None,
    fairface: Path | None = None,
) -> None:
    """Prints the time for one face, and Markdown tables for each data set that is given.

    Args:
        weights: A run directory or a checkpoint with dense subparts.
        helen: 300-W's directory or its `helen`, for the mouth on the test list.
        london: London's directory, for the mouth on neutral fronts, and for profiles.
        cfp: CFP's directory, for profiles.
        mtfl: MTFL's directory, for the landmark probes on AFLW.
        fairface: FairFace's directory, for steadiness by race label.
    """
    model = faceparts.load(weights)
    if not hasattr(model.network, "student"):
        raise SystemExit(f"--weights {weights} has no dense subparts.")
    print_segmentation_time(model)
    if helen or london:
        part_accuracy.print_mouth_scores(model, helen, london)
    if london or cfp:
        part_accuracy.print_profile_scores(model, london, cfp)
    if mtfl:
        part_accuracy.print_probe_errors(model, mtfl)
    if fairface:
        print_agreement_by_race(model, fairface)


if __name__ == "__main__":
    auto_cli(print_tables, as_positional=False)
