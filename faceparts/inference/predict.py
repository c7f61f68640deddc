"""The `predict` pipeline: read and crop, run the model, then serialize."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import torch
from tqdm import tqdm

from faceparts.detection.detector import DEFAULT_MIN_SCORE
from faceparts.detection.framing import CropMode
from faceparts.errors import UserError, require_range
from faceparts.inference.gallery import GalleryWriter
from faceparts.inference.input_reader import InputReader, MapFunction, get_batch_indices
from faceparts.inference.model import Model
from faceparts.inference.network import CustomClasses
from faceparts.inference.output import GALLERY_FILE, TABLE_FILE, OutputDirectory
from faceparts.inference.smoothing import PointSmoother
from faceparts.inference.sources import Source, list_sources
from faceparts.inference.summary import RunSummary
from faceparts.inference.table import TableWriter, create_rows
from faceparts.inference.writers import FileWriter, OutputOptions, PartsWriter, ViewsWriter

log = logging.getLogger(__name__)


def predict(
    inputs: list[Path],
    output_path: Path,
    *,
    weights: str | None,
    classes: CustomClasses,
    device: str,
    crop_mode: CropMode,
    boxes_path: Path | None,
    options: OutputOptions,
    min_face_size: float = 0,
    min_score: float = DEFAULT_MIN_SCORE,
) -> None:
    """Runs a model on photos and videos, and replaces any earlier run in `output_path`."""
    require_range("--opacity", options.opacity, 0, 1)
    if boxes_path and crop_mode != "auto":
        raise UserError(f"--boxes and --crop {crop_mode} both locate the faces. Pass only one.")
    sources = list_sources(inputs)
    boxes = None
    if boxes_path:
        # Imported lazily, because it imports the slow table readers.
        from faceparts.inference.boxes import BoxTable

        boxes = BoxTable(boxes_path, sources)
    model = Model(weights, device, *classes)
    model.framer = model.framer.limit_search(min_face_size, min_score, crop_mode, bool(boxes))
    if not boxes and crop_mode == "auto" and model.framer.training_mode == "none":
        log.info("Using each image whole, as in training. Pass --crop detect to search for faces.")

    output = OutputDirectory(output_path, boxes_path)
    has_parts = bool(model.part_names)
    writer_class = PartsWriter if has_parts else ViewsWriter
    names = [TABLE_FILE, *writer_class.get_output_names(options)]
    names += [GALLERY_FILE] if options.gallery else []
    with output.stage_run(names, sources), _create_parallel_map() as parallel_map:
        reader = InputReader(model, crop_mode, boxes, parallel_map, has_parts and options.gallery)
        writer = writer_class(model, output.staging_path, options, parallel_map)
        summary = _run_pipeline(sources, reader, model, writer)
        # A run that read nothing does not replace an earlier one.
        if summary.has_readable_input or not output.find_generated_files():
            for notice in output.publish_run():
                print(notice)
    if not summary.has_readable_input:
        source, status = summary.failures[0]
        raise UserError(f"No input could be read. {source.path} is {status}.")
    entry_file = GALLERY_FILE if options.gallery else TABLE_FILE
    print(f"{summary.format_counts()} Open {output_path / entry_file}")


def _run_pipeline(
    sources: list[Source], reader: InputReader, model: Model, writer: FileWriter
) -> RunSummary:
    has_clips = any(source.is_clip for source in sources)
    smoother, summary = PointSmoother(), RunSummary()
    gallery = GalleryWriter(writer.directory, model) if writer.options.gallery else None
    table = TableWriter(writer.directory / TABLE_FILE, model, has_clips)
    total = None if has_clips else len(sources)
    progress_bar = tqdm(desc="Predicting", total=total, unit="img", delay=1)
    with progress_bar, closing(table), closing(writer):
        for frames in reader.read_batches(sources):
            crops = [crop for frame in frames for crop in frame.crops]
            has_close_ups = any(frame.close_ups for frame in frames)
            prediction = model.predict_crops(crops, has_close_ups) if crops else None
            smoother.smooth_points(frames, prediction)
            rows = [
                create_rows(frame, prediction, indices)
                for frame, indices in zip(frames, get_batch_indices(frames), strict=True)
            ]
            writer.write_batch(frames, prediction, rows)
            for frame, frame_rows in zip(frames, rows, strict=True):
                table.write_rows(frame_rows, prediction)
                summary.add_frame(frame)
                if gallery:
                    gallery.add_frame(frame, frame_rows)
            progress_bar.update(len(frames))
    writer.finish()
    summary.finish_file()
    if gallery:
        gallery.finish(summary)
    return summary


@contextmanager
def _create_parallel_map() -> Iterator[MapFunction]:
    thread_count = torch.get_num_threads()
    with ThreadPoolExecutor(thread_count) as pool:
        yield pool.map if thread_count > 1 else map
