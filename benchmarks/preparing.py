"""Measures cache preparation: throughput on photos and renderings, and peak memory at scale."""

import shutil
import time
from functools import partial
from pathlib import Path

from benchmarks import files
from benchmarks.measure import (
    limit_to_one_core,
    measure_faceparts_command,
    measure_interleaved,
    print_header,
    print_row,
)
from faceparts.data.faces import FacesDataModule
from faceparts.data.pairs import PairsDataModule


def _measure_seconds_per_image(
    datamodule_class: type[FacesDataModule | PairsDataModule], **options: object
) -> float:
    """Times listing, cropping and splitting with an empty cache, and then deletes the cache."""
    start = time.perf_counter()
    crops = datamodule_class(**options).crops
    elapsed = time.perf_counter() - start
    shutil.rmtree(crops.directory)
    return elapsed / len(crops.records)


def benchmark_cache() -> None:
    columns = "Data", "One core", "All cores", "Speed-up"
    print_header("Filling the crop cache, images a second", *columns)
    small, large = (
        {"dataset": "folder", "crop": "none", "root": str(files.write_crops(count, side))}
        for count, side in ((2000, 128), (300, 1024))
    )
    with limit_to_one_core():  # loads the head model, into this process
        _measure_seconds_per_image(FacesDataModule, people=8, image_size=16)
    for name, datamodule_class, options in (
        ("128 px JPEG files, `--data.crop none`", FacesDataModule, small),
        ("1,024 px JPEG files, `--data.crop none`", FacesDataModule, large),
        ("Rendered portraits, 64 px", FacesDataModule, {"people": 24, "image_size": 64}),
        ("Rendered views, 32 px", PairsDataModule, {"people": 24, "image_size": 32}),
    ):
        timer = partial(_measure_seconds_per_image, datamodule_class, **options)
        one_core, all_cores = measure_interleaved(limit_to_one_core()(timer), timer, rounds=1)
        print_row(name, 1 / one_core, 1 / all_cores, one_core / all_cores)


def benchmark_scale() -> None:
    print_header(
        "Peak MB", "128 px crops", "`prepare`", "`predict`", "The gallery's first page, kB"
    )
    for count in (2000, 200_000):
        directory = files.write_crops(count, 128)
        data = "--data.dataset=folder", f"--data.root={directory}", "--data.crop=none"
        prepare_memory = measure_faceparts_command("prepare", *data)[1]
        predict_memory = measure_faceparts_command(
            "predict", directory, f"--out={count}", "--crop=none"
        )[1]
        print_row(
            f"{count:,}",
            prepare_memory,
            predict_memory,
            Path(f"{count}/index.html").stat().st_size / 1000,
        )
