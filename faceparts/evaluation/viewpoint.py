"""Yaw estimation (MVP, Sec. 3.3): by the model, or by a regression on the PCA of the pixels."""

from typing import Any, Literal

import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.svm import SVR
from torch import Tensor

from faceparts.evaluation.recognition import extract_pixel_features
from faceparts.evaluation.scores import FITTED, SCORED, BufferedEvaluation, Columns, Scores
from faceparts.geometry import round_to_view
from faceparts.nn.filters import standardise_jointly
from faceparts.types import Faces, ViewEstimator

Regression = Literal["linear", "svr"]

# MVP's search and SVR are both slow, so every method is scored on the same sample of this size.
_MAX_SCORED_IMAGE_COUNT = 3000
_MAX_SVR_IMAGE_COUNT = 12_000
_PCA_COMPONENT_COUNT = 100


def _regress_yaw(regression: Regression, features: Tensor, yaw: Tensor, queries: Tensor) -> Tensor:
    pca = PCA(min(_PCA_COMPONENT_COUNT, *features.shape), random_state=0)
    inputs, query_inputs = pca.fit_transform(features.numpy()), pca.transform(queries.numpy())
    if regression == "linear":
        return torch.from_numpy(LinearRegression().fit(inputs, yaw).predict(query_inputs))

    def fit_svr(cost: float, sample_count: int) -> Any:
        svr = SVR(C=cost, epsilon=1.0, cache_size=1000)
        return svr.fit(inputs[:sample_count], yaw[:sample_count])

    tuning_count = min(len(yaw) * 3 // 4, 2000)  # C is selected on training images alone
    held_out = slice(tuning_count, tuning_count + 1000)
    best_cost = max(
        (30, 100, 300, 1000),
        key=lambda cost: fit_svr(cost, tuning_count).score(inputs[held_out], yaw[held_out]),
    )
    return torch.from_numpy(fit_svr(best_cost, _MAX_SVR_IMAGE_COUNT).predict(query_inputs))


class ViewpointEvaluation(BufferedEvaluation):
    """Computes `yaw_mae` in degrees.

    Args:
        estimator: A network, or the name of a regression to fit on the first test loader.
    """

    required_labels = ("yaw",)

    def __init__(self, estimator: ViewEstimator | Regression) -> None:
        super().__init__()
        self.estimator = estimator

    def extract_columns(self, batch: Faces, outputs: Columns) -> Columns:
        return {"yaw": batch["yaw"], "image": (255 * batch["image"]).round().byte()}

    def score_columns(self, device: torch.device) -> Scores:
        train_yaw, distinct_yaws = (
            self.get_column(FITTED, "yaw"),
            self.get_combined_column("yaw").unique(),
        )
        if len(train_yaw) and len(distinct_yaws) == 1:  # a constant would have no error
            note = f"yaw_mae needs at least 2 views; every face has yaw {distinct_yaws[0]:g}."
            return Scores(notes=[note])
        images, yaw = self.get_column(SCORED, "image"), self.get_column(SCORED, "yaw")
        order = torch.randperm(len(yaw), generator=torch.Generator().manual_seed(0))
        indices = order[:_MAX_SCORED_IMAGE_COUNT]
        images, yaw = images[indices] / 255, yaw[indices]
        if not isinstance(self.estimator, str):
            batches = images.to(device).split(256)
            estimates = torch.cat([self.estimator.estimate_yaw(batch).cpu() for batch in batches])
        elif len(train_yaw):
            # Brightness is standardized away: it carries identity, and nothing about yaw.
            features, queries = (
                extract_pixel_features(standardise_jointly(x))
                for x in (self.get_column(FITTED, "image") / 255, images)
            )
            estimates = _regress_yaw(self.estimator, features, train_yaw, queries)
        else:
            return Scores(notes=["yaw_mae needs a first test loader, of faces to fit on."])

        errors, views = (estimates - yaw).abs(), round_to_view(yaw)
        by_yaw = {f"{view:g}": float(errors[views == view].mean()) for view in views.unique()}
        constant_errors = ((train_yaw if len(train_yaw) else yaw).median() - yaw).abs()
        return Scores(
            metrics={"yaw_mae": float(errors.mean()), "yaw_mae_by_yaw": by_yaw},
            controls={"constant_yaw": {"yaw_mae": float(constant_errors.mean())}},
        )
