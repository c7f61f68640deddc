"""Encodes a face again after aligning it by its subparts, which makes the poses more exact."""

import torch
from torch import Tensor, nn

from faceparts.methods.hpcapsule.decoder import TemplateBank
from faceparts.methods.hpcapsule.encoder import SubpartEncoder, Subparts
from faceparts.nn import affine
from faceparts.ops.sampling import grid_sample


class FaceAligner(nn.Module):
    """Aligns a face by the similarity transform from the subparts' mean positions to its own.

    Args:
        subpart_count: K.
        look_count: The number of encoder passes, of which the first is not aligned.
        fit_once: Keep the mean positions that training began with, as `DriftLoss` needs.
    """

    mean_positions: Tensor  # [K, 2] on training faces

    def __init__(self, subpart_count: int, look_count: int, fit_once: bool) -> None:
        super().__init__()
        self.look_count, self.fit_once = look_count, fit_once
        self.register_buffer("mean_positions", torch.zeros(subpart_count, 2))

    def fit(self, positions: Tensor) -> None:
        """Takes the mean of the training faces' [N, K, 2] subpart positions."""
        if not (self.fit_once and self.mean_positions.any()):
            self.mean_positions.copy_(positions.mean(0))

    def estimate_transform(self, positions: Tensor) -> Tensor:
        """Returns [B, 2, 3] maps from the aligned frame to that of the [B, K, 2] positions."""
        return affine.fit_similarity(self.mean_positions, positions)

    def forward(
        self, images: Tensor, subparts: Subparts, encoder: SubpartEncoder, bank: TemplateBank
    ) -> Subparts:
        """Refines the first pass's `subparts`. The poses stay in the frame of `images`."""
        for _ in range(self.look_count - 1):
            positions = bank.compute_positions(subparts.pose)
            transform = affine.clamp_similarity(self.estimate_transform(positions))
            aligned = grid_sample(
                images, affine.build_sampling_grid(transform, images.shape[-1]), "border"
            )
            subparts = encoder(aligned)
            subparts = subparts._replace(pose=affine.compose(transform[:, None], subparts.pose))
        return subparts
