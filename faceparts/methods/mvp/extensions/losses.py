"""The losses that our recipes add to Eq. 6."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from faceparts.geometry import round_to_view
from faceparts.methods.mvp.settings import MVPSettings
from faceparts.methods.mvp.view_likelihood import YAW_UNIT
from faceparts.nn.layers import CosFaceLoss

_MATCHING_SCALE = 10.0  # of the cosines in the softmax


class ExtraLoss(ABC):
    """A loss that `MVP.loss_terms` adds. `required_keys` are the labels that a batch must have."""

    required_keys: tuple[str, ...]

    @abstractmethod
    def compute_terms(self, module: Any, batch: Any, h1: Tensor, h2: Tensor) -> dict[str, Tensor]:
        """Returns unweighted scalars by name.

        Args:
            module: The `MVP` that is being trained or validated.
            batch: Its `Pairs`.
            h1: The inputs' [B, identity_units] first identity layer, which may be in bf16.
            h2: Their second.
        """


class YawLoss(ExtraLoss):
    """The L1 error of the `YawRegressor`."""

    required_keys = ("yaw",)

    def compute_terms(self, module: Any, batch: Any, h1: Tensor, h2: Tensor) -> dict[str, Tensor]:
        estimate = module.network.yaw_estimator(h1.to(batch["target"]))
        return {"yaw": functional.l1_loss(estimate, batch["yaw"] / YAW_UNIT)}


class MatchingLoss(ExtraLoss):
    """A contrastive loss on h2 between the views of one person."""

    required_keys = ("person", "yaw")

    def compute_terms(self, module: Any, batch: Any, h1: Tensor, h2: Tensor) -> dict[str, Tensor]:
        embeddings = h2.to(batch["target"])
        return {"matching": compute_matching_loss(embeddings, batch["person"], batch["yaw"])}


def compute_matching_loss(embeddings: Tensor, person: Tensor, yaw: Tensor) -> Tensor:
    """Returns the mean -log probability that a face selects its own person among other views.

    The candidates are the batch's faces at another absolute yaw. A face with no positive among
    them is excluded.

    Args:
        embeddings: [B, D].
        person: [B] identity indices.
        yaw: [B] degrees.
    """
    normalized, absolute_view = functional.normalize(embeddings), round_to_view(yaw).abs()
    is_candidate = absolute_view[:, None] != absolute_view
    is_positive = (person[:, None] == person) & is_candidate
    logits = _MATCHING_SCALE * normalized @ normalized.T
    log_total, log_positive = (
        logits.masked_fill(~mask, -1e4).logsumexp(1) for mask in (is_candidate, is_positive)
    )
    has_positive = is_positive.any(1)
    return ((log_total - log_positive) * has_positive).sum() / has_positive.sum().clamp(min=1)


class WarpLoss(ExtraLoss):
    """Trains the `WarpDecoder` on the first `pair_count` pairs of a batch, and validates on all."""

    required_keys = ("yaw",)

    def __init__(self, pair_count: int) -> None:
        self.pair_count = pair_count

    def compute_terms(self, module: Any, batch: Any, h1: Tensor, h2: Tensor) -> dict[str, Tensor]:
        source_keys = ("source", "source_yaw") if "source" in batch else ("image", "yaw")
        pair_count = self.pair_count if module.training else None
        tensors = (batch[key][:pair_count] for key in (*source_keys, "target", "target_yaw"))
        return {"turning": module.network.synthesizer.warp_decoder.compute_loss(*tensors)}


class IdentityClassificationLoss(ExtraLoss):
    """A softmax over the training people, through the layers of `build_identity_head`."""

    required_keys = ("person",)

    def compute_terms(self, module: Any, batch: Any, h1: Tensor, h2: Tensor) -> dict[str, Tensor]:
        # Validation's people have no class, and the classifier does not exist before `setup`.
        if not (module.training and hasattr(module, "identity")):
            return {}
        projected = module.projection(h2.to(batch["target"]))
        return {"identity": module.identity(projected, batch["person"])}


def build_identity_head(settings: MVPSettings, person_count: int) -> tuple[nn.Module, CosFaceLoss]:
    """Returns a projection of h2, and the classifier of its output.

    The projection absorbs the overfitting to the training people, which h2 would otherwise show.
    """
    units = settings.identity_units
    projection = nn.Sequential(nn.Linear(units, units, bias=False), nn.BatchNorm1d(units))
    scale, margin = settings.identity_sharpness, settings.identity_margin
    return projection, CosFaceLoss(units, person_count, scale, margin)
