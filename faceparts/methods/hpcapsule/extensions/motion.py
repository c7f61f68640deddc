"""A grouping by common motion, which the paper does not have."""

from torch import Tensor

from faceparts.methods.hpcapsule.decoder import TemplateDecoder
from faceparts.methods.hpcapsule.encoder import Subparts
from faceparts.methods.hpcapsule.grouping import SharedKMeansGrouping


class MotionGrouping(SharedKMeansGrouping):
    """K-means on how each subpart moves about the face's centre, wherever it lies on the face.

    Subparts at one depth move alike as the head turns, so a part is seldom connected.
    """

    def describe_subparts(
        self, subparts: Subparts, decoder: TemplateDecoder
    ) -> tuple[Tensor, Tensor]:
        positions, weights = super().describe_subparts(subparts, decoder)
        offsets = positions - positions.mean(1, keepdim=True)
        return offsets - offsets.mean(0), weights
