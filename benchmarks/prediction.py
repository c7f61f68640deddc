"""Benchmarks of `faceparts predict`, of `model.find` and of the tracker."""

import csv
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from itertools import count
from pathlib import Path
from unittest import mock

import torch

import faceparts
from benchmarks import files, peer
from benchmarks.measure import (
    limit_to_one_core,
    list_precisions,
    measure_faceparts_command,
    measure_interleaved,
    measure_median_seconds,
    measure_python_command,
    print_header,
    print_row,
    use_precision,
)
from faceparts import cli
from faceparts.detection.detector import Detection
from faceparts.detection.tracking import Tracker
from faceparts.geometry import Box
from faceparts.io.images import load_image
from faceparts.methods.mvp.sampling import CANDIDATE_COUNT

Timer = Callable[[], tuple[float, int]]  # returns its seconds, and the number of faces it found

_FRAME_COUNT, _CROP_COUNT = 200, 1024


def _print_comparison_header(title: str, baseline: str) -> None:
    columns = [name for precision in list_precisions() for name in (f"With {precision}", "Ratio")]
    print_header(title, "Task", baseline, *columns, "Faces found: baseline, ours")


def _print_comparison(
    name: str, baseline: Timer, timer: Timer, item_count: int, rounds: int
) -> None:
    """Prints the milliseconds per item of `baseline`, and of `timer` in each precision."""
    face_counts = {}

    def measure(function: Timer, precision: str) -> float:
        with use_precision(precision):
            seconds, face_counts[function] = function()
        return 1e3 * seconds / item_count

    baseline_ms, *our_ms = measure_interleaved(
        partial(measure, baseline, "float32"),
        *(partial(measure, timer, precision) for precision in list_precisions()),
        rounds=rounds,
    )
    cells = [cell for duration in our_ms for cell in (duration, duration / baseline_ms)]
    print_row(name, baseline_ms, *cells, f"{face_counts[baseline]}, {face_counts[timer]}")


def _time_predict(inputs: Path, *options: str) -> tuple[float, int]:
    """Runs the command in this process, so that its time excludes imports."""
    start = time.perf_counter()
    with redirect_stdout(None):
        cli.main(["predict", str(inputs), "--out=out", *options])
    duration = time.perf_counter() - start
    with open("out/predictions.csv", newline="") as stream:
        face_count = sum(row["status"] == "ok" for row in csv.DictReader(stream))
    shutil.rmtree("out")
    return duration, face_count


def benchmark_find() -> None:
    """Compares `model.find` with MediaPipe's face mesh, on decoded photos."""
    source = os.environ.get("BENCHMARK_PHOTOS")
    directory = files.write_portraits(Path(source) if source else None)
    photos = [load_image(path) for path in sorted(directory.rglob("*.jpg"))]

    def time_find(**options: float) -> tuple[float, int]:
        start = time.perf_counter()
        face_count = sum(len(model.find(photo, **options)) for photo in photos)
        return time.perf_counter() - start, face_count

    description = "photos" if source else "rendered faces on a photo"
    title = f"{len(photos)} {description} of 640 x 480, on one core, ms for each"
    _print_comparison_header(title, f"MediaPipe {peer.MEDIAPIPE_VERSION}")
    with limit_to_one_core(), peer.start_mediapipe() as mediapipe:
        model, baseline = faceparts.load(), partial(mediapipe.call, "photos", directory)
        for name, timer in (
            ("`model.find(photo)`", time_find),
            ("`model.find(photo, min_face_size=96)`", partial(time_find, min_face_size=96)),
        ):
            _print_comparison(name, baseline, timer, len(photos), rounds=5)


def benchmark_command() -> None:
    """Compares `predict` with MediaPipe on a video, and with its own network on crops."""
    model, video = faceparts.load(), files.write_video(_FRAME_COUNT)
    crop_directory = files.write_crops(_CROP_COUNT, model.image_size)
    crops = model.crop(files.render_faces(model.image_size) * (_CROP_COUNT // 16), crop="none")
    gallery_options = {"`predict --no-gallery`": "--no-gallery", "`predict`": "--gallery"}

    @torch.inference_mode()
    def time_network() -> tuple[float, int]:
        start = time.perf_counter()
        face_count = sum(len(model.network.segment(batch).labels) for batch in crops.split(32))
        return time.perf_counter() - start, face_count

    with limit_to_one_core(), peer.start_mediapipe() as mediapipe:
        _time_predict(files.write_video(2))  # imports what a clip needs
        title = f"A 720p video of one face, {_FRAME_COUNT} frames, on one core, ms for each"
        _print_comparison_header(title, f"MediaPipe {peer.MEDIAPIPE_VERSION}, tracking")
        for name, option in gallery_options.items():
            timers = partial(mediapipe.call, "video", video), partial(_time_predict, video, option)
            _print_comparison(name, *timers, _FRAME_COUNT, rounds=3)
        title = f"{_CROP_COUNT} JPEG crops with `--crop none`, on one core, ms for each"
        _print_comparison_header(title, "The network alone, in float32")
        for name, option in gallery_options.items():
            timer = partial(_time_predict, crop_directory, "--crop=none", option)
            _print_comparison(name, time_network, timer, _CROP_COUNT, rounds=3)


def benchmark_startup() -> None:
    """Compares a whole `predict` process on one photo with one that only imports torch."""
    photo, peak_megabytes = next(files.write_portraits().rglob("*.jpg")), []

    def time_first_predict(precision: str) -> float:
        with tempfile.TemporaryDirectory() as directory, use_precision(precision):
            caches = {"FACEPARTS_CACHE": f"{directory}/a", "NUMBA_CACHE_DIR": f"{directory}/b"}
            with mock.patch.dict(os.environ, caches):
                seconds, memory = measure_faceparts_command(
                    "predict", photo, f"--out={directory}/c"
                )
        peak_megabytes.append(memory)
        return seconds

    import_seconds, *predict_seconds = measure_interleaved(
        lambda: measure_python_command("-c", "import torch")[0],
        *(partial(time_first_predict, precision) for precision in list_precisions()),
        rounds=3,
    )
    columns = [name for precision in list_precisions() for name in (f"With {precision}", "Ratio")]
    title = "`predict` on one 640 x 480 photo with empty caches, seconds for the whole process"
    print_header(title, "`import torch`", *columns, "Peak MB")
    cells = [cell for seconds in predict_seconds for cell in (seconds, seconds / import_seconds)]
    print_row(import_seconds, *cells, max(peak_megabytes))


def benchmark_tracking() -> None:
    """Compares the tracker's time on a crowd with that on a tenth of it. No network runs."""
    frame = load_image(next(files.write_portraits().rglob("*.jpg"))).resize((1920, 1080))

    def build_timer(face_count: int) -> Callable[[], float]:
        tracker, frame_indices = Tracker(), count()

        def track_frame() -> None:
            index = next(frame_indices)
            corners = ((n % 25 * 75 + index % 2, n // 25 * 88) for n in range(face_count))
            faces = [Detection(Box(x, y, 48, 60), 0.99) for x, y in corners]
            tracker.match_detections(faces, index, index / 25, frame)

        return lambda: 1e3 * measure_median_seconds(track_frame, 0.5)

    small, large = measure_interleaved(build_timer(30), build_timer(300), rounds=3)
    print_header("The tracker, ms for each frame", "30 faces", "300 faces", "Ratio")
    print_row(small, large, large / small)


def benchmark_mvp() -> None:
    """Prints the throughput of `predict` with the paper's MVP, relative to a naive view search."""
    # The run time does not depend on the weights, so a few training steps suffice.
    options = "--data.people=10", "--trainer.max_epochs=1", "--data.steps_per_epoch=3"
    measure_faceparts_command("fit", "--config=paper/mvp", "--run_dir=mvp-run", *options)
    model = faceparts.load("mvp-run")
    network, crops = model.network, model.crop(files.render_faces(128), crop="none")

    def search_each_view() -> None:
        """Sec. 2.2 and 2.3 literally: decodes every candidate for each view, and for the yaw."""
        for _ in range(len(network.views) + 1):
            network(crops, network.code_sampler.fixed_codes[None, :CANDIDATE_COUNT])

    inputs = files.write_crops(_CROP_COUNT, 128)
    with limit_to_one_core():
        predict_seconds, search_seconds = measure_interleaved(
            lambda: _time_predict(inputs, "--crop=none", "--run_dir=mvp-run")[0] / _CROP_COUNT,
            lambda: measure_median_seconds(search_each_view, 0) / len(crops),
            rounds=3,
        )
    columns = "The command", "A search for each view alone", "Speed-up"
    print_header("`predict` with a `paper/mvp` run on one core, images a second", *columns)
    print_row(1 / predict_seconds, 1 / search_seconds, search_seconds / predict_seconds)
