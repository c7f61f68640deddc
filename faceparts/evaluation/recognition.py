"""Rank-1 recognition across views (MVP, Sec. 3.1): LDA, then cosine nearest neighbour."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning import LightningModule, Trainer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import Tensor
from torch.nn import functional

from faceparts.evaluation.scores import (
    FITTED,
    SCORED,
    BufferedEvaluation,
    Columns,
    Scores,
    get_recognition_labels,
)
from faceparts.geometry import round_to_view
from faceparts.nn.filters import resize_by_averaging, standardise_jointly
from faceparts.types import Faces, convert_to_floats

MIN_PERSON_COUNT = 2  # with one person in the gallery, rank-1 is 100 for any features
# The number that the paper's 200 people give. LDA whitens every component, so with more people the
# noisy components would dominate.
_MAX_COMPONENT_COUNT = 199
_MAX_GREYSCALE_SIZE = 64  # LDA's memory grows with the fourth power of the image size


def extract_pixel_features(images: Tensor) -> Tensor:
    """Flattens [B, C, H, W] images to the [B, D] features of the pixel control.

    Greyscale is used unchanged, and colour is standardized at 16 px: each scored best that way on
    validation people.
    """
    if images.shape[1] > 1:
        return standardise_jointly(resize_by_averaging(images, 16)).flatten(1)
    return resize_by_averaging(images, min(images.shape[-1], _MAX_GREYSCALE_SIZE)).flatten(1)


def project_with_lda(
    features: Tensor,
    person: Tensor,
    queries: Tensor,
    max_components: int | None = _MAX_COMPONENT_COUNT,
) -> Tensor:
    """Fits LDA and projects `queries`. With too few training images it only centres them.

    Args:
        features: [N, D] training features.
        person: [N] their identities.
        queries: [Q, D].
        max_components: The most LDA components to keep, or None for all.

    Returns:
        One unit vector per query.
    """
    image_count, dimension_count = features.shape
    if not image_count:
        return functional.normalize(queries - queries.mean(0))
    # One rule for every method: the fewer images per dimension, the more shrinkage.
    shrinkage = max(dimension_count / (image_count + dimension_count), 0.01)
    mean = features.mean(0)
    is_repeated = person.bincount()[person] > 1  # a single image has no within-class variance
    centred, person = (features[is_repeated] - mean).numpy(), person[is_repeated]
    if len(person.unique()) < 2 or not centred.any():
        return functional.normalize(queries - mean)
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=shrinkage)
    lda.fit(centred, person.numpy())
    projected = lda.transform((queries - mean).numpy())[:, :max_components]
    return functional.normalize(torch.from_numpy(projected).float())


def compute_rank1_by_yaw(
    embeddings: Tensor, person: Tensor, yaw: Tensor, is_gallery: Tensor
) -> dict[str, float]:
    """Computes the percentage of queries whose nearest gallery image has the same identity.

    Args:
        embeddings: [N, D] unit vectors.
        person: [N] identities.
        yaw: [N] degrees.
        is_gallery: [N] the gallery images. The others are the queries.

    Returns:
        The percentage for each view, keyed by its yaw.
    """
    nearest_indices = (embeddings[~is_gallery] @ embeddings[is_gallery].T).argmax(1)
    is_correct = person[is_gallery][nearest_indices] == person[~is_gallery]
    views = round_to_view(yaw[~is_gallery])
    return {
        f"{view:g}": 100 * float(is_correct[views == view].float().mean())
        for view in views.unique()
    }


def explain_undefined_rank1(person: Tensor, is_gallery: Tensor) -> str | None:
    """Returns why rank-1 is meaningless for these [N] labels, or None if it is meaningful."""
    if (person_count := len(person[is_gallery].unique())) < MIN_PERSON_COUNT:
        return (
            f"The rank1 metrics need at least {MIN_PERSON_COUNT} scored people; the gallery has "
            f"{person_count}."
        )
    if is_gallery.all():
        return "The rank1 metrics need a second image of a scored person; each has only one."
    return None


class RecognitionEvaluation(BufferedEvaluation):
    """Computes rank-1 for a module whose `test_step` returns [B, D] features by layer name.

    Args:
        main_layer: The layer that `rank1_mean` and `rank1_by_yaw` report.
        embed: Maps images to features. If set, validation logs `val/rank1`, with each person's
            frontal view as the gallery and no LDA. With a single validation person it is not
            logged, so that the loss selects the best checkpoint.
    """

    required_labels = "person", "yaw"

    def __init__(self, main_layer: str, embed: Callable[[Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self.main_layer, self.embed = main_layer, embed

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._gallery: dict[int, Tensor] = {}  # features by person
        self._queries: list[tuple[Tensor, Tensor]] = []  # batches of features and people

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        batch = convert_to_floats(batch)
        if self.embed is None or not batch.keys() >= {"person", "frontal"}:
            return
        index_by_new_person = {
            person: index
            for index, person in enumerate(batch["person"].tolist())
            if person not in self._gallery
        }
        if index_by_new_person:
            frontal_features = self.embed(batch["frontal"][list(index_by_new_person.values())])
            self._gallery |= zip(index_by_new_person, frontal_features.float().cpu(), strict=True)
        is_query = (batch["image"] != batch["frontal"]).flatten(1).any(1).cpu()
        features = self.embed(batch["image"]).float().cpu()
        self._queries.append((features[is_query], batch["person"].cpu()[is_query]))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        has_queries = any(len(person) for _, person in self._queries)
        if len(self._gallery) < MIN_PERSON_COUNT or not has_queries:
            return
        features, person = (torch.cat(column) for column in zip(*self._queries, strict=True))
        mean = features.mean(0)
        gallery = functional.normalize(torch.stack(list(self._gallery.values())) - mean)
        predicted = torch.tensor(list(self._gallery))[((features - mean) @ gallery.T).argmax(1)]
        rank1 = 100 * float((predicted == person).float().mean())
        pl_module.log("val/rank1", rank1, add_dataloader_idx=False)

    def extract_columns(self, batch: Faces, outputs: Columns) -> Columns:
        self._layers = list(outputs)
        # The prefix keeps a user's layer names apart from the labels and the control.
        features = {f"layer/{name}": values.float() for name, values in outputs.items()}
        control = {"pixels": extract_pixel_features(batch["image"])}
        return features | control | get_recognition_labels(batch)

    def _compute_rank1(self, column_name: str) -> dict[str, Any]:
        embeddings = project_with_lda(
            self.get_column(FITTED, column_name),
            self.get_column(FITTED, "person"),
            self.get_column(SCORED, column_name),
        )
        person, yaw = self.get_column(SCORED, "person"), self.get_column(SCORED, "yaw")
        by_yaw = compute_rank1_by_yaw(embeddings, person, yaw, self.get_gallery_mask())
        return {"rank1_mean": float(np.mean(list(by_yaw.values()))), "rank1_by_yaw": by_yaw}

    def score_columns(self, device: torch.device) -> Scores:
        person, is_gallery = self.get_column(SCORED, "person"), self.get_gallery_mask()
        if note := explain_undefined_rank1(person, is_gallery):
            return Scores(len(person), notes=[note])
        by_layer = {layer: self._compute_rank1(f"layer/{layer}") for layer in self._layers}
        metrics = by_layer[self.main_layer] | {
            "rank1_by_layer": {name: x["rank1_mean"] for name, x in by_layer.items()},
            "rank1_by_layer_and_yaw": {name: x["rank1_by_yaw"] for name, x in by_layer.items()},
        }
        controls = {
            "pixels_lda": self._compute_rank1("pixels"),
            "chance": {"rank1_mean": 100 / len(person[is_gallery].unique())},
        }
        return Scores(len(person), metrics, controls)
