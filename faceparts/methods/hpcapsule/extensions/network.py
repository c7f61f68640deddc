"""The capsule network with our additions to prediction: face alignment and keypoints."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from faceparts.io.checkpoints import load_weights
from faceparts.methods.hpcapsule.decoder import TemplateDecoder
from faceparts.methods.hpcapsule.encoder import SubpartEncoder, Subparts
from faceparts.methods.hpcapsule.extensions.alignment import FaceAligner
from faceparts.methods.hpcapsule.extensions.keypoints import KeypointHead
from faceparts.methods.hpcapsule.extensions.stem_resampling import resample_stem_weights
from faceparts.methods.hpcapsule.extensions.voting import VotingGrouping
from faceparts.methods.hpcapsule.grouping import EncodedSample, PartGrouping
from faceparts.methods.hpcapsule.network import CapsuleNetwork
from faceparts.methods.hpcapsule.parsing import ParsingModule
from faceparts.methods.hpcapsule.settings import HPCapsuleSettings
from faceparts.nn import affine
from faceparts.types import Parts


class ExtendedCapsuleNetwork(CapsuleNetwork):
    """What every recipe predicts with. With one look, its parts are exactly `CapsuleNetwork`'s.

    Args:
        aligner: Encodes the aligned face again.
        keypoints: Gives `Parts.points`.
        settings: What it was built from, for checkpoints and for prediction.
    """

    def __init__(
        self,
        encoder: SubpartEncoder,
        decoder: TemplateDecoder,
        parser: ParsingModule,
        grouping: PartGrouping,
        aligner: FaceAligner,
        keypoints: KeypointHead,
        settings: HPCapsuleSettings,
    ) -> None:
        super().__init__(encoder, decoder, parser, grouping)
        self.aligner, self.keypoints, self.settings = aligner, keypoints, settings
        self.point_count, self.is_warm_started = settings.points, False
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.settings.freeze_batch_norm:
            for layer in self.encoder.modules():
                if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                    layer.eval()
        return self

    def encode(self, images: Tensor) -> Subparts:
        subparts: Subparts = self.aligner(images, self.encoder(images), self.encoder, self.bank)
        return subparts

    def compute_relations(self, subparts: Subparts) -> Tensor:
        if self.settings.relations == "kmeans":  # even if the weights have a trained TPM
            return self.compute_pseudo_labels(subparts)
        return super().compute_relations(subparts)

    def decode_parts(self, subparts: Subparts, relations: Tensor, images: Tensor) -> Parts:
        points = self.keypoints(self.bank.compute_positions(subparts.pose))
        parts = super().decode_parts(subparts, relations, images)
        return replace(parts, points=affine.to_pixels(points, images.shape[-1]))

    @torch.no_grad()
    def fit_grouping(self, images: Tensor, foreground: Tensor, reinitialize: bool) -> None:
        """Also fits the aligner before the grouping, and the keypoints after it."""
        subparts = self.encoder(images)
        self.aligner.fit(self.bank.compute_positions(subparts.pose))
        subparts = self.aligner(images, subparts, self.encoder, self.bank)
        self.grouping.fit(EncodedSample(images, foreground, subparts), self.decoder, reinitialize)
        # Keypoints that are fitted again to less varied faces predict landmarks less well.
        if not (self.settings.keep_outlines and self.keypoints.is_fitted):
            positions = self.bank.compute_positions(subparts.pose)
            self.keypoints.fit(positions, subparts.pose, self.subpart_weights)

    @property
    def subpart_weights(self) -> Tensor:
        """[K] how much each subpart belongs to a facial feature, or ones if the grouping does not say."""
        ones = self.bank.texels.new_ones(self.settings.subparts)
        weights: Tensor = getattr(self.grouping, "subpart_weights", ones)
        return weights

    def get_visible_templates(self) -> tuple[Tensor, Tensor]:
        """Returns the [K, T, T] templates, and how far each texel's visibility exceeds the threshold."""
        return self.bank.templates, (self.bank.visibility - self.settings.threshold).relu()

    def copy_autoencoder(self, source: "ExtendedCapsuleNetwork") -> None:
        """Copies the autoencoder of `source`, and with `keep_outlines` its masks, aligner and points."""
        weights = {
            key: value
            for key, value in source.state_dict().items()
            if key.startswith(("encoder.", "decoder."))
        }
        weights |= resample_stem_weights(source, self)
        both_vote = all(isinstance(n.grouping, VotingGrouping) for n in (self, source))
        if (
            self.settings.keep_outlines
            and both_vote
            and source.settings.parts == self.settings.parts
        ):
            weights |= dict(source.grouping.named_buffers("grouping", recurse=False))
        if self.settings.keep_outlines:
            # Fitted to looser crops, the aligned view would show the encoder a smaller face.
            weights |= source.aligner.state_dict(prefix="aligner.")
            if source.settings.points == self.settings.points:
                weights |= source.keypoints.state_dict(prefix="keypoints.")
        load_weights(self, self.state_dict() | weights)
        self.is_warm_started = True
