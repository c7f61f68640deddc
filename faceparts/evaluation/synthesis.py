"""The quality of views synthesized from each person's gallery image (MVP, Sec. 3.2 and 3.4)."""

import torch
from torch import Tensor

from faceparts.evaluation.frontalization import MIN_TURNED_YAW, crop_centre, score_frontalization
from faceparts.evaluation.recognition import (
    compute_rank1_by_yaw,
    explain_undefined_rank1,
    extract_pixel_features,
    project_with_lda,
)
from faceparts.evaluation.scores import (
    FITTED,
    SCORED,
    BufferedEvaluation,
    Columns,
    Scores,
    get_recognition_labels,
)
from faceparts.geometry import round_to_view
from faceparts.nn.filters import standardise
from faceparts.types import Faces, Synthesizer

_BATCH_SIZE = 256
_MAX_FRONTALIZED_PERSON_COUNT = 200  # every output is compared with every frontal image
_ERROR_METRIC = "synthesis_error_by_yaw"


def _compute_rms_error(first: Tensor, second: Tensor) -> Tensor:
    """Returns the [B] RMS difference of two batches' centres, in percent of their contrast."""
    first, second = crop_centre(first), crop_centre(second)
    return 100 * (standardise(first) - standardise(second)).square().mean((1, 2, 3)).sqrt()


class SynthesisEvaluation(BufferedEvaluation):
    """Scores `model` on the images under neutral illumination, which is what it synthesizes."""

    required_labels = "person", "yaw"

    def __init__(self, model: Synthesizer) -> None:
        super().__init__()
        self.model = model

    def extract_columns(self, batch: Faces, outputs: Columns) -> Columns:
        columns = get_recognition_labels(batch) | {"image": batch["image"]}
        return {name: x[batch.get("neutral", slice(None))] for name, x in columns.items()}

    def score_columns(self, device: torch.device) -> Scores:
        person, is_gallery = self.get_column(SCORED, "person"), self.get_gallery_mask()
        if is_gallery.all() or not is_gallery.any():
            note = (
                "synthesis_error, rank1_original and rank1_reconstructed need a gallery image and "
                "a second image of a scored person under the neutral light."
            )
            return Scores(notes=[note])
        scores = self._score_synthesized_views(device)
        scores.update(self._score_frontal_views(device))
        if reason := explain_undefined_rank1(person, is_gallery):
            scores.notes.append(reason)
        else:
            scores.update(self._score_reconstructions(device))
        return scores

    def _synthesize_views(self, images: Tensor, yaw: Tensor, device: torch.device) -> Tensor:
        if not len(images):
            return images
        batches = zip(images.split(_BATCH_SIZE), yaw.split(_BATCH_SIZE), strict=True)
        return torch.cat(
            [self.model.synthesize(x.to(device), y.to(device)).cpu() for x, y in batches]
        )

    def _get_images_and_labels(self, loader_index: int) -> list[Tensor]:
        return [self.get_column(loader_index, name) for name in ("image", "person", "yaw")]

    def _score_synthesized_views(self, device: torch.device) -> Scores:
        targets, person, yaw = self._get_images_and_labels(SCORED)
        is_gallery, views = self.get_gallery_mask(), round_to_view(yaw)
        sources = targets[is_gallery][(person[:, None] == person[is_gallery]).int().argmax(1)]

        def compute_error_by_yaw(predictions: Tensor) -> dict[str, float]:
            errors = _compute_rms_error(predictions, targets)
            return {
                f"{view:g}": float(errors[(views == view) & ~is_gallery].mean())
                for view in views[~is_gallery].unique()
            }

        errors = compute_error_by_yaw(self._synthesize_views(sources, yaw, device))
        scores = Scores(
            metrics={_ERROR_METRIC: errors},
            controls={"input_image": {_ERROR_METRIC: compute_error_by_yaw(sources)}},
        )

        # An unseen view lies between two trained ones. The control takes whichever of the two has
        # the lower mean error.
        trained_views = self.model.views.cpu()
        unseen_views = {f"{view:g}" for view in views[~torch.isin(views, trained_views)]}
        if unseen_views & errors.keys():
            neighbour_yaws = [
                trained_views[(trained_views - (views[:, None] + tie_break)).abs().argmin(1)]
                for tie_break in (-1, 1)
            ]
            left, right = (
                compute_error_by_yaw(self._synthesize_views(sources, neighbour_yaw, device))
                for neighbour_yaw in neighbour_yaws
            )
            nearest = {v: min(left[v], right[v]) for v in errors if v in unseen_views}
            scores.controls["nearest_trained_view"] = {_ERROR_METRIC: nearest}
        return scores

    def _score_frontal_views(self, device: torch.device) -> Scores:
        images, person, yaw = self._get_images_and_labels(SCORED)
        views = round_to_view(yaw)
        people = person[views == 0].unique()[:_MAX_FRONTALIZED_PERSON_COUNT]
        is_scored = torch.isin(person, people)
        is_frontal, is_turned = (
            is_scored & (views == 0),
            is_scored & (views.abs() >= MIN_TURNED_YAW),
        )
        inputs = images[is_turned]
        outputs = self._synthesize_views(inputs, torch.zeros(len(inputs)), device)
        return score_frontalization(
            outputs,
            inputs,
            person[is_turned],
            yaw[is_turned],
            images[is_frontal],
            person[is_frontal],
        )

    def _score_reconstructions(self, device: torch.device) -> Scores:
        """Fig. 4: rank-1 from the pixels of the images, and of their same-view reconstructions."""
        train_images, train_person, train_yaw = self._get_images_and_labels(FITTED)
        images, person, yaw = self._get_images_and_labels(SCORED)
        variants = {
            "original": (train_images, images),
            "reconstructed": (
                self._synthesize_views(train_images, train_yaw, device),
                self._synthesize_views(images, yaw, device),
            ),
        }
        scores = Scores()
        for name, (fitted_images, scored_images) in variants.items():
            embeddings = project_with_lda(
                extract_pixel_features(fitted_images),
                train_person,
                extract_pixel_features(scored_images),
            )
            by_yaw = compute_rank1_by_yaw(embeddings, person, yaw, self.get_gallery_mask())
            scores.metrics[f"rank1_{name}_by_yaw"] = by_yaw
            scores.metrics[f"rank1_{name}_mean"] = sum(by_yaw.values()) / len(by_yaw)
        return scores
