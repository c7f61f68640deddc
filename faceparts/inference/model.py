"""The Python API: a trained network that accepts paths, PIL images, arrays and tensors."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard, TypeVar, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from faceparts.data.preprocessing.crop import crop_tensor
from faceparts.detection.detector import DEFAULT_MIN_SCORE, SearchOptions
from faceparts.detection.framing import CropMode, Framing
from faceparts.errors import UserError, require_choice
from faceparts.geometry import Window
from faceparts.inference.face import Face, FaceCrop
from faceparts.inference.framer import FaceFramer, StretchedWindow
from faceparts.inference.inputs import (
    ImageInput,
    ImageInputs,
    convert_to_batch,
    is_pixel_array,
    iterate_photos,
)
from faceparts.inference.network import (
    ClassReference,
    compute_part_outputs,
    compute_view_outputs,
    get_input_shape,
    get_landmark_parts,
    get_part_labels,
    get_part_names,
    get_subpart_labeller,
    has_hierarchy,
)
from faceparts.inference.prediction import PartsPrediction, Prediction, ViewsPrediction
from faceparts.io import video
from faceparts.training import checkpoints, landmark_probe
from faceparts.types import Embedder, Hierarchy, Parts, Segmenter, Synthesizer, ViewEstimator

_BATCH_SIZE, _CPU_BATCH_SIZE = 128, 32  # a CPU batch should fit in the processor's cache

Output = TypeVar("Output")


class Model:
    """A trained network with its preprocessing, as `faceparts.load` returns it.

    `find` returns every face of one photo, in photo pixels. The other methods take one image or
    many, and return one row for each image's most prominent face, in crop pixels. Their `crop`
    argument is "auto" (frame faces as in training), "detect" or "none" (use the whole image).

    Args:
        source: A finished run's directory, a checkpoint, "shipped-mvp" or "shipped" (the default).
        device: The device that runs the network and the detector.
        method: The user's method that trained the checkpoint, as a class or an import path.
        encoder: The user's encoder, likewise.
        grouping: The user's grouping, likewise.

    Attributes:
        network: The `nn.Module`, in evaluation mode.
        image_size: S, the side of a crop in pixels.
        channels: C, 1 or 3.
        part_names: One name for each of the M parts; empty if the model does not segment.
        part_labels: Each part's value in `labels`: 1 to M, or the class numbers of adapted weights.
    """

    def __init__(
        self,
        source: str | PathLike[str] | None = None,
        device: str = "cpu",
        method: ClassReference = None,
        encoder: ClassReference = None,
        grouping: ClassReference = None,
    ) -> None:
        path = checkpoints.locate_checkpoint("shipped" if source is None else source)
        checkpoint = checkpoints.read_checkpoint(path)
        record = checkpoint[checkpoints.KEY]
        self.method: str = record["method"]
        self.network = checkpoints.load_network(
            checkpoint, method=method, encoder=encoder, grouping=grouping
        )
        self.channels, self.image_size, _ = get_input_shape(self.network)
        self.probe = landmark_probe.load_probe(path, checkpoint)
        self.part_names = get_part_names(self.network)
        self.part_labels = get_part_labels(self.network)
        try:
            self.device = torch.device(device)
            self.network.to(self.device)
        except (RuntimeError, AssertionError) as error:
            raise UserError(
                f"The device {device!r} cannot be used: {str(error).splitlines()[0]}"
            ) from None
        self._crop_scale: float = record["data"].get("crop_scale", 1.0)
        face_size = round(self.image_size / self._crop_scale)
        framer = FaceFramer.from_data_settings(record["data"], face_size)
        self.framer = replace(framer, search_options=SearchOptions(device=self.device))

    def find(
        self,
        image: ImageInput,
        boxes: Any = None,
        crop: CropMode = "auto",
        *,
        min_face_size: float = 0,
        min_score: float = DEFAULT_MIN_SCORE,
    ) -> list[Face]:
        """Finds and segments the faces of one photo.

        Args:
            image: One photo.
            boxes: Faces to use instead of the detector's. Each is x, y, width and height in pixels
                of the upright photo.
            crop: The crop mode, if there are no `boxes`.
            min_face_size: The minimum height of a detected face, in pixels. A larger value also
                makes the search faster.
            min_score: The score that a detected face must exceed, from 0 to 1.

        Returns:
            The faces, the most prominent first or in the order of `boxes`.
        """
        require_choice("crop", crop, get_args(CropMode))
        framer = self.framer.limit_search(min_face_size, min_score, crop, boxes is not None)
        if isinstance(image, str | PathLike) and video.is_clip(Path(image)):
            raise UserError(f"{image} has several frames. Pass one, or use `faceparts predict`.")
        photos = list(islice(iterate_photos(image, self.channels == 1), 2))
        if len(photos) != 1:
            raise UserError("`find` takes one image. Call it once for each image.")
        (photo,) = photos
        if boxes is None:
            framings = framer.frame_all_faces(photo, crop)
        elif crop == "auto":
            # Imported lazily, because it imports the slow table readers.
            from faceparts.inference.boxes import parse_boxes, resolve_boxes

            pixel_boxes = resolve_boxes(parse_boxes(boxes), photo.size)
            framings = [framer.frame_user_box(photo, box) for box in pixel_boxes]
        else:
            raise UserError(f'`boxes` and crop="{crop}" both locate the faces. Pass only one.')
        crops = [self.crop_face(photo, framing) for framing in framings]
        return self._create_faces(crops) if crops else []

    def crop_face(self, photo: Image.Image, framing: Framing) -> FaceCrop:
        framing = replace(framing, window=framing.window.enlarge(self._crop_scale))
        return FaceCrop.from_photo(photo, framing, self.channels, self.image_size)

    def predict_crops(self, crops: list[FaceCrop], with_hierarchy: bool = False) -> Prediction:
        """Computes the model's outputs for a non-empty list of crops, the hierarchy on request."""
        images = _stack_crops(crops)
        if self.part_names:
            return self._predict_parts(crops, images, with_hierarchy)
        batches = self._map_batches(partial(compute_view_outputs, self.network), images)
        return ViewsPrediction.from_batches(batches, images)

    def crop(self, images: ImageInputs, crop: CropMode = "auto") -> Tensor:
        """Returns the network's [B, C, S, S] input in [0, 1], to which crop pixels refer."""
        require_choice("crop", crop, get_args(CropMode))
        if isinstance(images, list | tuple) and any(map(_requires_gradient, images)):
            return torch.cat([self.crop(image, crop).to(self.device) for image in images])
        is_grey = self.channels == 1
        if is_pixel_array(images):
            images = convert_to_batch(images, is_grey)
            if images.shape[1:] == get_input_shape(self.network) and crop != "detect":
                return images / 255 if images.dtype == torch.uint8 else images
        crops = []
        for index, photo in enumerate(iterate_photos(images, is_grey)):
            if (framing := self.framer.frame_main_face(photo, crop)) is None:
                raise UserError(
                    f'No face was detected in image {index}. If it is a crop, pass crop="none".'
                )
            crops.append(self.crop_face(photo, framing))
        if not crops:
            raise UserError("No images were passed.")
        batch = _stack_crops(crops)
        if _requires_gradient(images):
            return _attach_gradient(batch, images, [face.framing.window for face in crops])
        return batch

    def segment(self, images: ImageInputs, crop: CropMode = "auto") -> Parts:
        """Segments each face. The result is differentiable if `images` requires a gradient."""
        self._require_protocol(Segmenter, "find parts")
        return Parts.cat(self._map_batches(self.network.segment, self.crop(images, crop)))

    def parse(self, images: ImageInputs, crop: CropMode = "auto") -> Hierarchy:
        """Returns each face's subparts and their assignment to parts."""
        if not has_hierarchy(self.network):
            raise UserError(f"A model of the method {self.method} has no hierarchy.")
        return Hierarchy.cat(self._map_batches(self.network.parse, self.crop(images, crop)))

    def embed(
        self, images: ImageInputs, crop: CropMode = "auto", layer: str | None = None
    ) -> Tensor:
        """Returns [B, D] identity features, to be compared by cosine similarity.

        `layer` defaults to the network's main layer, which is h2 for MVP.
        """
        self._require_protocol(Embedder, "embed faces")
        batches = self._map_batches(self.network.extract_features, self.crop(images, crop))
        require_choice("layer", layer := layer or self.network.main_layer, batches[0])
        return torch.cat([features[layer] for features in batches])

    def synthesize(
        self, images: ImageInputs, yaw: float | Sequence[float] | Tensor, crop: CropMode = "auto"
    ) -> Tensor:
        """Renders each face at another yaw.

        Args:
            images: One image or many.
            yaw: Degrees from -90 to 90: one value for all images, one for each image, or several
                for a single image.
            crop: The crop mode.

        Returns:
            [B, C, S, S] images in [0, 1].
        """
        self._require_protocol(Synthesizer, "synthesize other views")
        yaws = yaw if isinstance(yaw, Tensor) else torch.from_numpy(np.array(yaw, np.float32))
        crops, yaws = self.crop(images, crop), yaws.float().flatten()
        if not len(yaws) or not (yaws.abs() <= 90).all():
            raise UserError("yaw must be in degrees, from -90 to 90.")
        if 1 not in (len(crops), len(yaws)) and len(crops) != len(yaws):
            raise UserError(
                f"There are {len(crops)} images but {len(yaws)} yaws. "
                "Pass one yaw, or one for each image."
            )
        row_count = max(len(crops), len(yaws))
        arguments = crops.expand(row_count, -1, -1, -1), yaws.expand(row_count)
        return torch.cat(self._map_batches(self.network.synthesize, *arguments))

    def estimate_yaw(self, images: ImageInputs, crop: CropMode = "auto") -> Tensor:
        """Returns [B] yaws in degrees. A positive yaw turns the nose to the image's right."""
        self._require_protocol(ViewEstimator, "estimate yaw")
        return torch.cat(self._map_batches(self.network.estimate_yaw, self.crop(images, crop)))

    def _predict_parts(
        self, crops: list[FaceCrop], images: Tensor, with_hierarchy: bool = False
    ) -> PartsPrediction:
        compute_outputs = partial(compute_part_outputs, self.network, with_hierarchy=with_hierarchy)
        batches = self._map_batches(compute_outputs, images)
        return PartsPrediction.from_batches(
            batches, crops, self.probe, get_landmark_parts(self.network)
        )

    def _create_faces(self, crops: list[FaceCrop]) -> list[Face]:
        images = _stack_crops(crops)
        faces = [
            Face(framing.box, framing.score, image, framing.window, photo_size)
            for (framing, photo_size, _), image in zip(crops, images, strict=True)
        ]
        if not self.part_names:
            return faces
        prediction = self._predict_parts(crops, images)
        parts = prediction.parts.split_rows()
        point_arrays = prediction.centroids, prediction.points, prediction.landmarks
        for index, face in enumerate(faces):
            face.parts = parts[index]
            face.hierarchy_parser = self._parse_crop if has_hierarchy(self.network) else None
            face.subpart_labeller = get_subpart_labeller(self.network)
            face.centroids, face.points, face.landmarks = (
                None if array is None else torch.from_numpy(array[index]) for array in point_arrays
            )
        return faces

    def _parse_crop(self, crop: Tensor) -> Hierarchy:
        return Hierarchy.cat(self._map_batches(self.network.parse, crop[None])).cpu()

    def _require_protocol(self, protocol: Any, action: str) -> None:
        if not isinstance(self.network, protocol):
            raise UserError(f"A model of the method {self.method} cannot {action}.")

    def _map_batches(self, function: Callable[..., Output], *arguments: Tensor) -> list[Output]:
        """Calls `function` on each batch of `arguments`, on the model's device.

        The caller must concatenate the results, which also converts inference-mode tensors to
        ordinary ones.
        """
        batch_size = _CPU_BATCH_SIZE if self.device.type == "cpu" else _BATCH_SIZE
        batches = zip(*(argument.split(batch_size) for argument in arguments), strict=True)
        with nullcontext() if any(map(_requires_gradient, arguments)) else torch.inference_mode():
            return [function(*(tensor.to(self.device) for tensor in batch)) for batch in batches]


def _stack_crops(crops: list[FaceCrop]) -> Tensor:
    return torch.from_numpy(np.stack([crop.pixels for crop in crops])) / 255


def _requires_gradient(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled()


def _attach_gradient(crops: Tensor, photos: Tensor, windows: list[Window]) -> Tensor:
    """Returns `crops` with the gradient of cropping `windows` from the [B, C, H, W] `photos`."""
    size, photos = crops.shape[-1], photos[:, :3].expand(-1, 3, -1, -1)
    photos = photos.mean(1, keepdim=True) if crops.shape[1] == 1 else photos
    differentiable = torch.cat(
        [
            functional.interpolate(photo[None], size, mode="bilinear", antialias=True)
            if isinstance(window, StretchedWindow)
            else crop_tensor(photo[None], window, size)
            for photo, window in zip(photos, windows, strict=True)
        ]
    )
    return crops.to(differentiable.device) + (differentiable - differentiable.detach())
