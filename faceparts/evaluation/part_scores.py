"""Metrics of a part segmentation, with two controls that use no facial features.

`mean_shape` predicts the mean landmarks and the mean mask. `mask_cut` partitions the ground-truth
face mask into fixed regions.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy import ndimage
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn import functional

from faceparts.evaluation import clustering, probes, regions
from faceparts.evaluation.class_scores import ClassScorer
from faceparts.evaluation.landmark_scores import score_predicted_landmarks
from faceparts.evaluation.linear_probe import get_min_sample_count
from faceparts.evaluation.scores import Columns, Scores
from faceparts.metrics import ncd
from faceparts.types import Faces, Parts, compute_centroids, get_landmark_counts

_LABEL_NAMES = ("person", "yaw", "mask")
# 8-connectivity within each image of a stack, and none between images.
_CONNECTIVITY = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))


def _partition_pixels(mean_mask: Tensor, part_count: int) -> Tensor:
    """Returns [H, W] labels from 1: K-means of the pixel positions, weighted by `mean_mask`."""
    positions = np.indices(mean_mask.shape).reshape(2, -1).T
    kmeans = KMeans(part_count, n_init=10, random_state=0)
    labels = kmeans.fit_predict(positions, sample_weight=mean_mask.flatten().numpy() + 1e-9)
    return torch.from_numpy(labels).long().view(mean_mask.shape) + 1


def _is_connected(masks: Tensor) -> Tensor:
    """Returns [B, M]: whether each of the [B, M, H, W] masks is exactly one connected component."""
    components, _ = ndimage.label(masks.flatten(0, 1).numpy(), _CONNECTIVITY)
    cumulative_counts = np.maximum.accumulate(components.max((1, 2)))  # labels rise along the stack
    return torch.from_numpy(np.diff(cumulative_counts, prepend=0) == 1).view(masks.shape[:2])


def _compute_iou(first: Tensor, second: Tensor) -> Tensor:
    return 100 * (first & second).sum((1, 2)) / (first | second).sum((1, 2))


def _extract_features(parts: Parts, region_masks: Tensor | None) -> Columns:
    """Reduces each face's parts to the small tensors that the metrics need."""
    masks = parts.masks
    pooled_maps = functional.adaptive_avg_pool2d(parts.maps, probes.MAP_SIZE)
    features = {
        "soft_centroids": compute_centroids(parts.maps),
        "hard_centroids": compute_centroids(masks.float()),
        "maps": (255 * pooled_maps).round().byte(),
        "ncd": ncd(masks),
        "connected": _is_connected(masks),
    }
    if parts.points is not None:
        features["points"] = parts.points.float().cpu()
    if region_masks is not None:
        features["region_iou"] = regions.compute_pairwise_iou(masks, region_masks)
    return features


class PartScorer:
    """Accumulates batches of parts from any source, and scores them.

    The parts must have been computed from the image alone.

    Args:
        mean_mask: [H, W] the mean training foreground. With None, that of the first batch is used.
        cross_validate: Whether the probes are also fitted on the scored faces, in folds by person.
        class_names: See `ClassScorer`.
        class_values: See `ClassScorer`.
    """

    def __init__(
        self,
        mean_mask: Tensor | None,
        cross_validate: bool,
        class_names: Mapping[int, str] | None = None,
        class_values: Sequence[int] | None = None,
    ) -> None:
        self._class_scorer = ClassScorer(class_names or {}, class_values)
        self.mean_mask, self.cross_validate = mean_mask, cross_validate
        self._fixed_partition: Tensor | None = None
        self._tables: dict[str, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))

    def add_batch(self, batch: Faces, parts: Parts, is_scored: bool) -> None:
        """Accumulates one batch. `is_scored` is False for the probes' training faces."""
        landmark_keys = [f"landmarks_{count}" for count in get_landmark_counts(batch)]
        labels = {
            name: values.cpu()
            for name, values in batch.items()
            if name in (*_LABEL_NAMES, *landmark_keys) and isinstance(values, Tensor)
        }
        face_count, self._image_size = len(parts.labels), parts.labels.shape[-1]
        if "person" not in labels:  # each face then counts as a different person
            offset = sum(map(len, self._tables["labels"]["is_scored"]))
            labels["person"] = offset + torch.arange(face_count)
        labels["is_scored"] = torch.full((face_count,), is_scored)
        labels["crop_side"] = torch.full((face_count,), float(self._image_size))
        if parts.landmarks is not None:
            labels["predicted_landmarks"] = parts.landmarks.float().cpu()
        parts = Parts(parts.maps.float().cpu(), parts.renumber_labels().labels.cpu(), parts.points)
        if "part_mask" in batch:
            self._class_scorer.add_batch(batch["part_mask"].cpu(), parts, is_scored)
        if landmark_keys:
            labels["landmark_parts"] = clustering.sample_labels(
                parts.labels, labels[landmark_keys[0]]
            )
        region_masks = None
        if "landmarks_68" in labels:
            region_masks = regions.rasterize_regions(labels["landmarks_68"], self._image_size)
        tables = {"labels": labels, "model": _extract_features(parts, region_masks)}
        if "mask" in labels:
            part_count, mask = parts.maps.shape[1], labels.pop("mask") > 0.5
            if self.mean_mask is None:
                self.mean_mask = mask.float().mean(0)
            if self._fixed_partition is None:
                self._fixed_partition = _partition_pixels(self.mean_mask, part_count)
            labels["has_mask"] = mask.flatten(1).any(1)
            labels["mean_mask_iou"] = _compute_iou(mask, self.mean_mask[None] > 0.5)
            tables["model"]["foreground_iou"] = _compute_iou(mask, parts.labels > 0)
            control_parts = Parts.from_labels(self._fixed_partition * mask, part_count)
            tables["mask_cut"] = _extract_features(control_parts, region_masks)
        for table_name, columns in tables.items():
            for name, values in columns.items():
                self._tables[table_name][name].append(values)

    def compute_scores(self) -> Scores:
        """Fits the probes and scores the accumulated batches."""
        tables = {
            table_name: {name: torch.cat(values) for name, values in columns.items()}
            for table_name, columns in self._tables.items()
        }
        labels, features = tables["labels"], tables["model"]
        is_scored = labels["is_scored"]
        scores = Scores(int(is_scored.sum()), self._compute_metrics(features, labels))
        mean_shape = self._compute_mean_shape_metrics(scores.metrics, features, labels)
        has_mask = labels.get("has_mask", torch.zeros_like(is_scored))
        if (selected := has_mask & is_scored).any():
            scores.metrics["foreground_iou"] = float(features["foreground_iou"][selected].mean())
            mean_shape["foreground_iou"] = float(labels["mean_mask_iou"][selected].mean())
            scores.controls["mask_cut"] = self._compute_metrics(
                _select_rows(tables["mask_cut"], has_mask), _select_rows(labels, has_mask)
            )
        if mean_shape:
            scores.controls = {"mean_shape": mean_shape} | scores.controls
        landmark_count = _get_main_landmark_count(labels)
        scores.notes = _explain_omissions(scores, features, landmark_count)
        if f"nme_l_{landmark_count}" in scores.metrics:
            scores.nme_normalizer = probes.compute_normalizer(labels, landmark_count)[0]
        scores.update(self._class_scorer.compute_scores())
        if "predicted_landmarks" in labels:
            scores.update(score_predicted_landmarks(labels))
        if "nmi" not in scores.metrics and "landmark_parts" in labels:
            scores.update(
                clustering.score_landmarks(
                    labels["landmark_parts"], labels[f"landmarks_{landmark_count}"], is_scored
                )
            )
        return scores

    def _compute_metrics(self, features: Columns, labels: Columns) -> dict[str, float]:
        def compute_error(probe: probes.Probe, name: str, landmark_count: int) -> float | None:
            if name not in features:
                return None
            return probes.compute_landmark_error(
                probe, features[name], labels, landmark_count, self.cross_validate
            )

        is_scored, part_iou = labels["is_scored"], None
        if "region_iou" in features:
            has_regions = is_scored & labels["landmarks_68"].isfinite().flatten(1).all(1)
            if has_regions.any():
                part_iou = regions.compute_matched_iou(features["region_iou"][has_regions])
        nme_68 = compute_error(probes.predict_with_linear_probe, "soft_centroids", 68)
        connected, count = features["connected"][is_scored], _get_main_landmark_count(labels)
        linear_probe = probes.predict_with_linear_probe
        metrics = {
            "nme_points": compute_error(linear_probe, "points", count),
            f"nme_l_{count}": compute_error(linear_probe, "soft_centroids", count),
            f"nme_l_{count}_hard": compute_error(linear_probe, "hard_centroids", count),
            "nme_l_68": nme_68,
            "nme_dl": compute_error(
                probes.predict_with_network, "maps", count if nme_68 is None else 68
            ),
            "part_iou": part_iou,
            "ncd": float(features["ncd"][is_scored].nanmean()),
            "connected": 100 * float(connected.float().mean(0).min()),
            "all_connected": 100 * float(connected.all(1).float().mean()),
        }
        return {
            name: value
            for name, value in metrics.items()
            if value is not None and not np.isnan(value)
        }

    def _compute_mean_shape_metrics(
        self, model_metrics: dict[str, float], features: Columns, labels: Columns
    ) -> dict[str, float]:
        no_features = features["soft_centroids"][:, :0]  # the probe is then its bias alone
        metrics = {}
        for landmark_count in get_landmark_counts(labels):
            if error := probes.compute_landmark_error(
                probes.predict_with_linear_probe,
                no_features,
                labels,
                landmark_count,
                self.cross_validate,
            ):
                metrics[f"nme_l_{landmark_count}"] = error
        main_metric = f"nme_l_{_get_main_landmark_count(labels)}"
        if "nme_points" in model_metrics and main_metric in metrics:
            metrics["nme_points"] = metrics[main_metric]
        if "part_iou" in model_metrics:
            metrics["part_iou"] = self._compute_mean_shape_iou(labels)
        return metrics

    def _compute_mean_shape_iou(self, labels: Columns) -> float:
        """Returns `part_iou` for the regions of the mean landmarks, identical in every crop."""
        landmarks, size = labels["landmarks_68"], self._image_size
        mean_regions = regions.rasterize_regions(landmarks.nanmean(0)[None], size)
        scored_landmarks = landmarks[labels["is_scored"] & landmarks.isfinite().flatten(1).all(1)]
        pairwise_iou = [
            regions.compute_pairwise_iou(mean_regions, regions.rasterize_regions(chunk, size))
            for chunk in scored_landmarks.split(256)
        ]
        return regions.compute_matched_iou(torch.cat(pairwise_iou))


def _get_main_landmark_count(labels: Columns) -> int:
    """Returns the size of the set that `nme_points` regresses: 5, unless the data have another."""
    return next(iter(get_landmark_counts(labels)), 5)


def _select_rows(columns: Columns, mask: Tensor) -> Columns:
    return {name: values[mask] for name, values in columns.items()}


def _explain_omissions(scores: Scores, features: Columns, landmark_count: int) -> list[str]:
    metrics, mask_cut, notes = scores.metrics, scores.controls.get("mask_cut"), []
    if mask_cut is None:
        notes.append("foreground_iou and the mask_cut control need masks; there are none.")
    if (main_metric := f"nme_l_{landmark_count}") not in metrics:
        sample_count = get_min_sample_count(features["soft_centroids"])
        notes.append(
            f"The NME metrics need landmarks on scored faces and on {sample_count} training faces "
            "of other people; the data lack them."
        )
    else:
        if "nme_l_68" not in metrics:
            notes.append(
                f"nme_l_68 and part_iou need 68 landmarks; the data have {landmark_count}."
            )
        if "points" not in features:
            notes.append("nme_points needs Parts.points. A baseline has them only with ten parts.")
        elif "nme_points" not in metrics:
            sample_count = get_min_sample_count(features["points"])
            notes.append(f"nme_points needs landmarks on {sample_count} training faces.")
        if mask_cut and main_metric not in mask_cut:
            notes.append("The NME of mask_cut needs masks on the training faces too.")
    if "ncd" not in metrics:
        notes.append("ncd needs parts; every mask is empty.")
    return notes
