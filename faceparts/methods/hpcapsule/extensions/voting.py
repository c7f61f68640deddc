"""Our grouping: each facial feature is a canonical mask, whose pose its subparts vote for.

The masks lie on the mean aligned face, where each subpart has a mean frame. A subpart's frame on a
new face therefore predicts the position of any feature. Of the M parts, the first F = M - 1 are
features, and the last is the rest of the face.
"""

import torch
from torch import Tensor
from torch.nn import functional

from faceparts import ops
from faceparts.methods.hpcapsule.decoder import TemplateBank, TemplateDecoder
from faceparts.methods.hpcapsule.encoder import Subparts
from faceparts.methods.hpcapsule.extensions.canonical_masks import (
    MASK_SIZE,
    MeanFace,
    compute_frames,
    fit_mean_face,
)
from faceparts.methods.hpcapsule.extensions.part_maps import (
    LearnedForeground,
    compose_feature_masks,
)
from faceparts.methods.hpcapsule.grouping import EncodedSample, PartGrouping
from faceparts.nn import affine
from faceparts.nn.filters import compute_pixel_centres

_ENCLOSED_FRACTION = 0.5
_STRETCH_PRIOR = 0.003  # the variance of positions that counts as much as the subparts' stretches
_AGREEMENT_RADIUS = 0.06  # a vote this far from the mean counts half
_ABSENT_VOTE = 0.1  # so that a feature whose subparts are all absent still has a pose


class VotingGrouping(PartGrouping):
    """Places canonical feature masks by the votes of the subparts that the TPM gives them.

    Args:
        subpart_count: K.
        part_count: M.
        template_scale: A template's side, as a fraction of the image's.
        fit_once: Keep the masks once there are any.
        foreground: Bounds the last part in place of its subparts.
    """

    canonical_masks: Tensor  # [F, MASK_SIZE, MASK_SIZE]
    centres: Tensor  # [F, 2] of those masks
    mean_frames: Tensor  # [K, 2, 3]
    mean_overlap: Tensor  # [K, F]
    assignment: Tensor  # [K, F] each subpart's nearest feature, one-hot
    subpart_weights: Tensor  # [K] its overlap with that feature

    def __init__(
        self,
        subpart_count: int,
        part_count: int,
        template_scale: float,
        fit_once: bool = False,
        foreground: LearnedForeground | None = None,
    ) -> None:
        super().__init__()
        self.template_scale, self.fit_once, self.foreground = template_scale, fit_once, foreground
        feature_count = part_count - 1
        features = torch.arange(subpart_count) % feature_count
        self.register_buffer("canonical_masks", torch.zeros(feature_count, MASK_SIZE, MASK_SIZE))
        self.register_buffer("centres", torch.zeros(feature_count, 2))
        self.register_buffer("mean_frames", torch.eye(2, 3).repeat(subpart_count, 1, 1))
        self.register_buffer("mean_overlap", torch.zeros(subpart_count, feature_count))
        self.register_buffer("assignment", functional.one_hot(features).float())
        self.register_buffer("subpart_weights", torch.ones(subpart_count))

    def fit(self, sample: EncodedSample, decoder: TemplateDecoder, reinitialize: bool) -> None:
        if self.foreground is not None:
            self.foreground.fit(sample.images, sample.foreground)
        if self.fit_once and self.mean_overlap.any():
            return
        previous = None if reinitialize else (self.subpart_weights, self.assignment)
        self.set_mean_face(
            fit_mean_face(
                sample,
                decoder.bank,
                self.template_scale,
                len(self.centres),
                _ENCLOSED_FRACTION,
                previous,
            )
        )

    def set_mean_face(self, face: MeanFace) -> None:
        self.canonical_masks.copy_(face.masks * (face.masks > 0.02))
        masks = self.canonical_masks.flatten(1)
        self.centres.copy_(
            masks @ compute_pixel_centres(MASK_SIZE).to(masks) / (masks.sum(1)[:, None] + 1e-6)
        )
        self.mean_frames.copy_(face.frames)
        self.mean_overlap.copy_(face.overlap)
        self.assignment.copy_(face.assignment)
        self.subpart_weights.copy_(face.overlap.amax(1))

    def compute_pseudo_labels(self, subparts: Subparts, bank: TemplateBank) -> Tensor:
        """The mean overlaps. A subpart whose vote disagrees with the others' passes to the last part."""
        votes = self.compute_votes(bank.compute_positions(subparts.pose))
        squared_errors = (
            (votes - _average_votes(votes, self.mean_overlap)[:, None]).square().sum(-1)
        )
        labels = self.mean_overlap / (1 + squared_errors / _AGREEMENT_RADIUS**2)
        return torch.cat([labels, (1 - labels.sum(-1, keepdim=True)).relu()], -1)

    def render_part_maps(
        self, subparts: Subparts, relations: Tensor, decoder: TemplateDecoder, images: Tensor
    ) -> Tensor:
        presence, size = subparts.presence[..., None], images.shape[-1]
        frames = compute_frames(subparts, decoder.bank, self.template_scale)
        weights = relations[..., :-1] * (presence + _ABSENT_VOTE)
        one_to_one = torch.ones_like(weights[:, 0]).diag_embed()
        poses = self.estimate_poses(frames, weights)
        masks = decoder.render_maps(poses, one_to_one, self.canonical_masks, size)
        coverage = decoder.render_visibility(subparts.pose, relations[..., -1:] * presence, size)
        return compose_feature_masks(masks, coverage, images, self.foreground)

    def compute_votes(self, positions: Tensor) -> Tensor:
        """Returns [B, K, F, 2] each feature's centre, as each of the [B, K, 2] positions predicts it."""
        mean_positions = self.mean_frames[..., 2]
        head = affine.fit_similarity(mean_positions, positions)[..., :2]
        offsets = (self.centres - mean_positions[:, None]).flatten(0, 1) @ head.mT
        return positions[:, :, None] + offsets.unflatten(1, (len(mean_positions), -1))

    def estimate_poses(self, frames: Tensor, vote_weights: Tensor) -> Tensor:
        """Returns [B, F, 2, 3] maps from the mean face into the image, by weighted least squares.

        Args:
            frames: [B, K, 2, 3] from `compute_frames`.
            vote_weights: [B, K, F].
        """
        positions, mean_positions = frames[..., 2], self.mean_frames[..., 2]
        weights = (vote_weights / (vote_weights.sum(1, keepdim=True) + 1e-12)).mT
        # Where the positions are collinear, the subparts' own stretches decide the pose.
        stretches = frames[..., :2] @ ops.invert_affine(self.mean_frames)[..., :2]
        stretch = (weights @ stretches.flatten(2)).unflatten(2, (2, 2))
        offsets = mean_positions - (weights @ mean_positions)[:, :, None]
        weighted = weights[..., None] * offsets
        covariance = offsets.mT @ weighted + _STRETCH_PRIOR * torch.eye(2, device=frames.device)
        precision = ops.invert_affine(functional.pad(covariance, (0, 1)))[..., :2]
        linear = (positions.mT[:, None] @ weighted + _STRETCH_PRIOR * stretch) @ precision
        centres = _average_votes(self.compute_votes(positions), vote_weights)
        return torch.cat([linear, centres[..., None] - linear @ self.centres[..., None]], -1)

    def count_cluster_sizes(self) -> list[float]:
        return self.assignment[self.subpart_weights > 0].sum(0).tolist()


def _average_votes(votes: Tensor, weights: Tensor) -> Tensor:
    """Returns the [B, F, 2] mean of [B, K, F, 2] votes, under [..., K, F] weights."""
    return (votes * weights[..., None]).sum(1) / (weights.sum(-2)[..., None] + 1e-12)
