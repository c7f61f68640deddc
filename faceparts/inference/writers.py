"""Serializes predictions to image, video and array files. Nothing here runs a network."""

import os
import shutil
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import torch
from PIL import Image

from faceparts import draw
from faceparts.geometry import Window
from faceparts.inference import explorer
from faceparts.inference.face import FaceCrop
from faceparts.inference.input_reader import InputFrame, MapFunction, get_batch_indices
from faceparts.inference.labels import project_labels, upsample_labels
from faceparts.inference.model import Model
from faceparts.inference.network import build_label_palette, get_view_yaws, has_templates
from faceparts.inference.output import EMBEDDINGS_FILE
from faceparts.inference.prediction import PartsPrediction, ViewsPrediction
from faceparts.inference.table import Row
from faceparts.io import png, video
from faceparts.io.images import encode_image
from faceparts.viz.pages import render_page, write_script

_TEMPLATES_SCRIPT = "close-ups/templates.js"
_MAX_VIEWS_PER_ROW = 5


class OutputOptions(NamedTuple):
    opacity: float = draw.OPACITY
    outlines: bool = True
    gallery: bool = True  # includes the overlays and close-ups


@dataclass
class FileWriter:
    """The base of the writers for each kind of prediction.

    Attributes:
        model: Supplies the part names, view angles and templates.
        directory: The directory that output paths are relative to.
        options: The command's drawing options.
        parallel_map: Runs the work for each frame.
    """

    model: Model
    directory: Path
    options: OutputOptions
    parallel_map: MapFunction

    @staticmethod
    def get_output_names(options: OutputOptions) -> list[str]:
        """Returns the top-level files and directories that this writer creates."""
        raise NotImplementedError

    def write_batch(self, frames: list[InputFrame], prediction: Any, rows: list[list[Row]]) -> None:
        """Writes the files of a batch, and adds their paths to each frame's `rows`.

        `prediction` is None if no frame has a face.
        """
        raise NotImplementedError

    def finish(self) -> None:
        """Writes the files that cover the whole run."""

    def close(self) -> None:
        """Releases any open file, also after an error."""

    def _write_file(self, relative_path: str, content: bytes) -> None:
        path = os.path.join(self.directory, relative_path)
        if not os.path.isdir(parent := os.path.dirname(path)):
            os.makedirs(parent, exist_ok=True)
        with open(path, "wb") as stream:
            stream.write(content)


class PartsWriter(FileWriter):
    """Writes label images, overlays, close-ups and explorer pages."""

    _video_writer: video.VideoWriter | None = None
    _has_explorer_pages = False

    @staticmethod
    def get_output_names(options: OutputOptions) -> list[str]:
        return ["parts", "overlays", "close-ups"] if options.gallery else ["parts"]

    def write_batch(
        self, frames: list[InputFrame], prediction: PartsPrediction | None, rows: list[list[Row]]
    ) -> None:
        if prediction is not None:
            subparts = None
            if self.options.gallery and prediction.hierarchy and has_templates(self.model.network):
                subparts = explorer.encode_subparts(prediction.hierarchy)
                self._has_explorer_pages = True
            write_frame = partial(self._write_frame, prediction, subparts)
            list(self.parallel_map(write_frame, frames, get_batch_indices(frames), rows))
        for frame in frames:
            self._append_to_video(frame)

    def finish(self) -> None:
        if self._has_explorer_pages:
            bank = explorer.serialize_templates(self.model.network)
            write_script(self.directory / _TEMPLATES_SCRIPT, "bank", bank)

    def close(self) -> None:
        if self._video_writer:
            self._video_writer.close()
        self._video_writer = None

    def _write_frame(
        self,
        prediction: PartsPrediction,
        subparts: list[str] | None,
        frame: InputFrame,
        batch_indices: range,
        rows: list[Row],
    ) -> None:
        """Writes one frame's files, and paints its faces onto `frame.overlay` in place."""
        overlay_jpeg = None
        for face_index, batch_index in enumerate(batch_indices):
            crop, row = frame.crops[face_index], rows[face_index]
            window, photo_size = crop.framing.window, crop.photo_size
            parts = prediction.parts.select_row(batch_index).renumber_labels()
            get_labels = cache(partial(upsample_labels, parts, 0))
            labels = get_labels(round(window.side))
            patch = project_labels(labels, window, photo_size)
            row["parts"] = frame.get_output_path("parts", face_index, "png")
            self._write_file(row["parts"], self._encode_labels(*patch, photo_size))
            if (overlay := frame.overlay) is None:
                continue
            row["overlay"] = _get_overlay_path(frame)
            if close_up := frame.close_ups.get(face_index):
                close_up_jpeg = self._encode_close_up(close_up, get_labels(close_up.width))
                row["close_up"] = frame.get_output_path("close-ups", face_index, "jpg")
                self._write_file(row["close_up"], close_up_jpeg)
                if subparts is not None:
                    crop_labels = parts.labels[0]
                    url = quote(os.path.basename(row["close_up"]))
                    data = explorer.serialize_face(
                        close_up, url, crop_labels, subparts[batch_index]
                    )
                    row["page"] = self._write_explorer_page(frame, face_index, data)
                if len(rows) == 1 and frame.frame_index is None and _is_whole_photo(crop, close_up):
                    overlay_jpeg = close_up_jpeg
                    continue
            if overlay.size != photo_size:
                patch = project_labels(labels, window, overlay.size, overlay.width / photo_size[0])
            self._paint_labels(overlay, *patch)
        if frame.crops and frame.overlay and frame.frame_index is None:
            self._write_file(_get_overlay_path(frame), overlay_jpeg or _encode_jpeg(frame.overlay))

    def _encode_labels(
        self, patch: np.ndarray, corner: tuple[int, int], size: tuple[int, int]
    ) -> bytes:
        """Encodes labels from 0 to M as a PNG of the model's `part_labels`."""
        values = [0, *self.model.part_labels]
        if values != list(range(len(values))):
            patch = np.array(values, np.uint8)[patch]
        return png.encode_labels(patch, corner, size, build_label_palette(self.model.network))

    def _paint_labels(self, image: Image.Image, patch: np.ndarray, corner: tuple[int, int]) -> None:
        draw.paint_overlay(image, patch, corner, self.options.opacity, self.options.outlines)

    def _encode_close_up(self, close_up: Image.Image, labels: np.ndarray) -> bytes:
        image = close_up.copy()
        self._paint_labels(
            image, *project_labels(labels, Window.from_image_size(*image.size), image.size)
        )
        return _encode_jpeg(image)

    def _write_explorer_page(self, frame: InputFrame, face_index: int, data: dict[str, Any]) -> str:
        path = frame.get_output_path("close-ups", face_index, "html")
        root_url = "../" * path.count("/")
        html = render_page(
            "face.html",
            title=frame.source.display_name,
            root_url=root_url,
            bank_url=root_url + _TEMPLATES_SCRIPT,
            faces=[data],
        )
        self._write_file(path, html.encode(errors="backslashreplace"))
        return path

    def _append_to_video(self, frame: InputFrame) -> None:
        if not frame.frame_index:  # a photo, a read error or a first frame ends the previous clip
            self.close()
        if frame.frame_index is not None and frame.overlay is not None:
            if self._video_writer is None:
                self._video_writer = video.VideoWriter(self.directory / _get_overlay_path(frame))
            self._video_writer.add(video.Frame(frame.overlay, frame.time, frame.duration))


class ViewsWriter(FileWriter):
    """Writes each crop beside its synthesized views, and the embeddings."""

    _embedding_count = 0
    _embedding_size = 0

    @property
    def _raw_embeddings_path(self) -> Path:
        """Holds the rows until their count, which the .npy header needs, is known."""
        return self.directory / "embeddings.raw"

    @staticmethod
    def get_output_names(options: OutputOptions) -> list[str]:
        return ["views", EMBEDDINGS_FILE, *(["close-ups"] if options.gallery else [])]

    def write_batch(
        self, frames: list[InputFrame], prediction: ViewsPrediction | None, rows: list[list[Row]]
    ) -> None:
        if prediction is None:
            return
        strips = prediction.images[:, None]
        if prediction.views is not None:
            strips = torch.cat([strips, prediction.views], 1)
        batch_indices = get_batch_indices(frames)
        write_frame = partial(self._write_frame, strips, get_view_captions(self.model))
        list(self.parallel_map(write_frame, frames, batch_indices, rows))
        if prediction.embeddings is None:
            return
        for frame_rows, indices in zip(rows, batch_indices, strict=True):
            for face_index, batch_index in enumerate(indices):
                frame_rows[face_index]["embedding"] = self._embedding_count + batch_index
        with self._raw_embeddings_path.open("ab") as stream:
            stream.write(prediction.embeddings.numpy().astype("<f4").tobytes())
        self._embedding_count += len(prediction.embeddings)
        self._embedding_size = prediction.embeddings.shape[1]

    def finish(self) -> None:
        shape = self._embedding_count, self._embedding_size
        with (self.directory / EMBEDDINGS_FILE).open("wb") as stream:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)
            if self._embedding_count:
                with self._raw_embeddings_path.open("rb") as raw_stream:
                    shutil.copyfileobj(raw_stream, stream)
                self._raw_embeddings_path.unlink()

    def _write_frame(
        self,
        strips: torch.Tensor,
        captions: list[str],
        frame: InputFrame,
        batch_indices: range,
        rows: list[Row],
    ) -> None:
        for face_index, batch_index in enumerate(batch_indices):
            strip, row = strips[batch_index], rows[face_index]
            row["views"] = frame.get_output_path("views", face_index, "png")
            self._write_file(row["views"], png.encode_pixels(draw.tile_in_row(strip)))
            if self.options.gallery and face_index in frame.new_face_indices:
                row["close_up"] = frame.get_output_path("close-ups", face_index, "jpg")
                grid = draw.tile_with_captions(strip, captions, min(len(strip), _MAX_VIEWS_PER_ROW))
                self._write_file(row["close_up"], _encode_jpeg(grid))


def get_view_captions(model: Model) -> list[str]:
    """Returns a caption for the input crop and for each synthesized view."""
    return ["input", *(f"{yaw:+g}°" if yaw else "0°" for yaw in get_view_yaws(model.network))]


def _get_overlay_path(frame: InputFrame) -> str:
    return f"overlays/{frame.source.output_stem}.{'jpg' if frame.frame_index is None else 'mp4'}"


def _encode_jpeg(image: Image.Image) -> bytes:
    return encode_image(image, "JPEG", quality=92, subsampling=0)


def _is_whole_photo(crop: FaceCrop, close_up: Image.Image) -> bool:
    """Returns whether the close-up is the unscaled photo, and so can serve as its overlay too."""
    size = crop.photo_size
    return close_up.size == size and crop.framing.window == Window.from_image_size(*size)
