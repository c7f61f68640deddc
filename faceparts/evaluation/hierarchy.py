"""Measures whether a hierarchy's presences, relations and templates depend on the image.

The control `constant` gives every face the same presences and the same relation matrix.
"""

from dataclasses import fields
from typing import Protocol

import torch
from lightning import LightningModule, Trainer
from torch import Tensor
from torch.nn import functional

from faceparts.evaluation import probes
from faceparts.evaluation.landmarks import is_cross_validated
from faceparts.evaluation.linear_probe import MIN_SAMPLE_COUNT
from faceparts.evaluation.scores import FITTED, SCORED, BufferedEvaluation, Columns, Scores
from faceparts.nn import affine
from faceparts.types import Faces, Hierarchy, Parts

# By loader. The images stay in memory until the mean relation matrix is known.
_MAX_FACE_COUNTS = {FITTED: 1024, SCORED: 3072}
_MAX_TEMPLATE_FACE_COUNT = 512
_BATCH_SIZE = 128
_ABSENT_THRESHOLD, _PRESENT_THRESHOLD = 0.2, 0.8
_MIN_TURNED_YAW = 30  # degrees
# In eye distances. With it, the yaw of rendered faces has a mean error of 2.3 degrees.
_NOSE_DEPTH = 0.53
# In eye distances, from a subpart to an eye, the nose tip or the mouth centre.
_MAX_FEATURE_DISTANCE = 0.35


class HierarchyParser(Protocol):
    """The methods of a network that HierarchyEvaluation calls."""

    def parse(self, images: Tensor) -> Hierarchy: ...

    def decode_hierarchy(self, images: Tensor, hierarchy: Hierarchy, /) -> Parts:
        """Returns the parts that the hierarchy's subparts and relations produce."""

    def get_visible_templates(self) -> tuple[Tensor, Tensor]:
        """Returns the [K, T, T] templates and the [K, T, T] visibility of their texels."""


def estimate_yaw_from_landmarks(landmarks: Tensor) -> Tensor:
    """Estimates [B] yaws in degrees from [B, 5, 2] landmarks.

    It uses the nose tip's offset from the line between the eyes' midpoint and the mouth centre.
    """
    left_eye, right_eye, nose = landmarks[:, :3].unbind(1)
    eye_midpoint = landmarks[:, :2].mean(1)
    axis = landmarks[:, 3:].mean(1) - eye_midpoint

    def cross_with_axis(vector: Tensor) -> Tensor:
        return vector[:, 0] * axis[:, 1] - vector[:, 1] * axis[:, 0]

    nose_offset = cross_with_axis(nose - eye_midpoint)
    return (nose_offset / (_NOSE_DEPTH * cross_with_axis(right_eye - left_eye))).atan().rad2deg()


def compute_weighted_correlation(first: Tensor, second: Tensor, weights: Tensor) -> Tensor:
    """Returns the Pearson correlation of [..., T, T] images under per-pixel `weights`."""
    weights = functional.normalize(weights.flatten(-2), p=1, dim=-1)
    first, second = (
        functional.normalize((x - (x * weights).sum(-1, keepdim=True)) * weights.sqrt(), dim=-1)
        for x in (first.flatten(-2), second.flatten(-2))
    )
    return (first * second).sum(-1)


def _compute_decisive_percentage(presence: Tensor) -> float:
    is_decisive = (presence < _ABSENT_THRESHOLD) | (presence > _PRESENT_THRESHOLD)
    return 100 * float(is_decisive.float().mean())


def _is_near_feature(positions: Tensor, landmarks: Tensor) -> Tensor:
    """Returns [K]: whether each subpart's [B, K, 2] positions are near a feature on most faces."""
    features = torch.cat([landmarks[:, :3], landmarks[:, 3:].mean(1, keepdim=True)], 1)
    eye_distance = (landmarks[:, 0] - landmarks[:, 1]).norm(dim=-1)
    distances = torch.cdist(positions, features).amin(2) / eye_distance[:, None]
    return distances.nanmedian(0).values < _MAX_FEATURE_DISTANCE


class HierarchyEvaluation(BufferedEvaluation):
    """Computes `decisive`, `regrouped`, `nme_turned` and `template_match` for `parser`."""

    required_labels = ()

    def __init__(self, parser: HierarchyParser) -> None:
        super().__init__()
        self.parser = parser

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_test_start(trainer, pl_module)
        self._cross_validate, self._face_counts = is_cross_validated(trainer), [0, 0]

    def add_batch(self, batch: Faces, outputs: Columns, is_scored: bool) -> None:
        loader_index = SCORED if is_scored else FITTED
        if self._face_counts[loader_index] < _MAX_FACE_COUNTS[loader_index]:
            super().add_batch(batch, outputs, is_scored)
            self._face_counts[loader_index] += len(batch["image"])

    def extract_columns(self, batch: Faces, outputs: Columns) -> Columns:
        images = batch["image"]
        return vars(self.parser.parse(images)) | {
            "image": (255 * images).round().byte(),
            "centroids": Parts(**outputs).centroids,
            "person": batch.get("person", sum(self._face_counts) + torch.arange(len(images))),
            "landmarks_5": batch.get("landmarks_5", torch.full((len(images), 5, 2), torch.nan)),
        }

    def score_columns(self, device: torch.device) -> Scores:
        columns = {name: self.get_combined_column(name) for name in self._buffers[SCORED]}
        columns = {name: x.float() if x.is_floating_point() else x for name, x in columns.items()}
        is_scored = torch.arange(sum(self._face_counts)) >= self._face_counts[FITTED]
        columns["is_scored"] = is_scored
        scores = self._score_assignments(
            columns["presence"][is_scored], columns["relations"][is_scored]
        )
        scores.update(self._score_turned_faces(columns, device))
        is_labelled = is_scored & columns["landmarks_5"][:, 0, 0].isfinite()
        indices = is_labelled.nonzero()[:_MAX_TEMPLATE_FACE_COUNT, 0]
        scores.update(self._score_templates({name: x[indices] for name, x in columns.items()}))
        return scores

    def _score_assignments(self, presence: Tensor, relations: Tensor) -> Scores:
        metrics = {"decisive": _compute_decisive_percentage(presence)}
        control = {"decisive": _compute_decisive_percentage(presence.mean(0))}
        scores = Scores(metrics=metrics, controls={"constant": control})
        if len(presence) < 2:  # a single face always agrees with its own mean
            scores.notes.append("regrouped needs at least 2 scored faces; there is 1.")
            return scores
        is_regrouped = (relations.argmax(-1) != relations.mean(0).argmax(-1))[presence > 0.5]
        metrics["regrouped"] = 100 * float(is_regrouped.sum() / max(len(is_regrouped), 1))
        control["regrouped"] = 0.0
        return scores

    def _score_turned_faces(self, columns: Columns, device: torch.device) -> Scores:
        is_turned = estimate_yaw_from_landmarks(columns["landmarks_5"]).abs() > _MIN_TURNED_YAW
        labels = columns | {"is_counted": is_turned}

        def compute_error(centroids: Tensor) -> float | None:
            return probes.compute_landmark_error(
                probes.predict_with_linear_probe, centroids, labels, 5, self._cross_validate
            )

        turned_count = (is_turned & columns["is_scored"]).sum()
        if (
            turned_count < MIN_SAMPLE_COUNT
            or (model_error := compute_error(columns["centroids"])) is None
        ):
            note = (
                f"nme_turned needs landmarks on {MIN_SAMPLE_COUNT} scored faces with a yaw of over "
                f"{_MIN_TURNED_YAW} degrees."
            )
            return Scores(notes=[note])
        # The control takes the better of two constants: the mean, which is the matrix nearest to
        # the relations, and its one-hot form, which assigns each subpart to one part.
        mean_relations = columns["relations"].mean(0)
        one_hot = functional.one_hot(mean_relations.argmax(-1), mean_relations.shape[1]).float()
        constant_errors = [
            compute_error(self._compute_centroids(columns, relations, device))
            for relations in (mean_relations, one_hot)
        ]
        return Scores(
            metrics={"nme_turned": model_error},
            controls={
                "constant": {"nme_turned": min(filter(None, constant_errors))},
                "mean_shape": {"nme_turned": compute_error(columns["centroids"][:, :0])},
            },
        )

    def _compute_centroids(
        self, columns: Columns, relations: Tensor, device: torch.device
    ) -> Tensor:
        """Returns the [N, M, 2] part centroids when every face has the [K, M] `relations`."""
        columns = columns | {"relations": relations.expand_as(columns["relations"])}
        centroids = []
        for indices in torch.arange(len(columns["image"])).split(_BATCH_SIZE):
            hierarchy = Hierarchy(
                *(columns[field.name][indices].to(device) for field in fields(Hierarchy))
            )
            parts = self.parser.decode_hierarchy(
                columns["image"][indices].to(device) / 255, hierarchy
            )
            centroids.append(parts.centroids.cpu())
        return torch.cat(centroids)

    def _score_templates(self, columns: Columns) -> Scores:
        positions, landmarks = columns["positions"], columns["landmarks_5"]
        if not len(positions) or (is_near := _is_near_feature(positions, landmarks)).sum() < 2:
            return Scores(notes=["template_match needs landmarks, and subparts near them."])
        templates, visibility = (
            x.float().cpu()[is_near] for x in self.parser.get_visible_templates()
        )
        greyscale = columns["image"].float().mean(1, keepdim=True)
        patches = affine.extract_patches(
            greyscale, columns["poses"][:, is_near], templates.shape[-1]
        )[:, 0]
        presence = columns["presence"][:, is_near]

        def compute_match(candidates: Tensor) -> dict[str, float]:
            correlation = compute_weighted_correlation(candidates, patches, visibility)
            per_template = (correlation * presence).sum(0) / (presence.sum(0) + 1e-9)
            return {"template_match": 100 * float(per_template.mean())}

        return Scores(
            metrics=compute_match(templates),
            controls={"swapped": compute_match(templates.roll(1, 0))},
        )
