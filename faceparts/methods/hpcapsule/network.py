"""HP-Capsule's network (Fig. 3): from an image to subparts, their relations, and parts."""

import torch
from torch import Tensor, nn

from faceparts.methods.hpcapsule.decoder import TemplateBank, TemplateDecoder
from faceparts.methods.hpcapsule.encoder import SubpartEncoder, Subparts
from faceparts.methods.hpcapsule.grouping import EncodedSample, PartGrouping
from faceparts.methods.hpcapsule.parsing import ParsingModule
from faceparts.nn import affine
from faceparts.types import Hierarchy, Parts


class CapsuleNetwork(nn.Module):
    """The Hierarchical Parsing Capsule Network.

    Args:
        encoder: Eq. 1. The paper's is `SCAEEncoder`.
        decoder: Eq. 3 to 5, with the templates.
        parser: The TPM, Eq. 2.
        grouping: Eq. 10's pseudo-labels and Eq. 9's part maps. The paper's is `KMeansGrouping`.

    Attributes:
        parser_trained: Whether the TPM gives the relations. Until it has been trained, and in
            Table 1's rows without it, the pseudo-labels do.
    """

    parser_trained: Tensor

    def __init__(
        self,
        encoder: SubpartEncoder,
        decoder: TemplateDecoder,
        parser: ParsingModule,
        grouping: PartGrouping,
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.parser, self.grouping = encoder, decoder, parser, grouping
        self.register_buffer("parser_trained", torch.tensor(False))

    def forward(self, images: Tensor) -> tuple[Parts, Hierarchy]:
        """Parses [B, 3, S, S] face crops whose values run from 0 to 1."""
        subparts = self.encode(images)  # Eq. 1
        relations = self.compute_relations(subparts)  # Eq. 2
        parts = self.decode_parts(subparts, relations, images)  # Eq. 9
        return parts, self.build_hierarchy(subparts, relations, images.shape[-1])

    def encode(self, images: Tensor) -> Subparts:
        """Returns the subpart capsules, with poses in the frame of `images` (Eq. 1)."""
        subparts: Subparts = self.encoder(images)
        return subparts

    def compute_relations(self, subparts: Subparts) -> Tensor:
        """Returns r, of shape [B, K, M]: each subpart's probability of each part (Eq. 2 and 9)."""
        relations = self.parser(subparts, self.bank).exp()
        return self._substitute_if_untrained(relations, subparts)

    def _substitute_if_untrained(self, relations: Tensor, subparts: Subparts) -> Tensor:
        trained = self.parser_trained
        # An `if` alone would synchronize with a GPU, and cannot be exported.
        if trained.is_cpu and not torch.compiler.is_compiling() and trained:
            return relations
        return torch.where(trained, relations, self.compute_pseudo_labels(subparts))

    def decode_parts(self, subparts: Subparts, relations: Tensor, images: Tensor) -> Parts:
        """Aggregates the subparts into parts, by their [B, K, M] relations (Eq. 9).

        A part's map is V^p_m = sum_k r_mk p_k V_k, normalized over the parts at each foreground
        pixel. Eq. 9's part templates T^p are not computed, since no loss or metric uses them.
        """
        maps = self.grouping.render_part_maps(subparts, relations, self.decoder, images)
        return Parts.from_maps(maps)

    @torch.no_grad()
    def compute_pseudo_labels(self, subparts: Subparts) -> Tensor:
        """Returns the TPM's [B, K, M] targets (Eq. 10)."""
        return self.grouping.compute_pseudo_labels(subparts, self.bank)

    @torch.no_grad()
    def fit_grouping(self, images: Tensor, foreground: Tensor, reinitialize: bool) -> None:
        """Runs `PartGrouping.fit` on [N, 3, S, S] training faces with [N, S, S] masks."""
        sample = EncodedSample(images, foreground, self.encode(images))
        self.grouping.fit(sample, self.decoder, reinitialize)

    @property
    def bank(self) -> TemplateBank:
        return self.decoder.bank

    def segment(self, images: Tensor) -> Parts:
        """Returns the first result of `forward`."""
        subparts = self.encode(images)
        return self.decode_parts(subparts, self.compute_relations(subparts), images)

    def parse(self, images: Tensor) -> Hierarchy:
        """Returns the second result of `forward`."""
        subparts = self.encode(images)
        return self.build_hierarchy(subparts, self.compute_relations(subparts), images.shape[-1])

    def decode_hierarchy(self, images: Tensor, hierarchy: Hierarchy) -> Parts:
        """Returns the parts that a hierarchy forms, which may have been edited since `parse`."""
        no_features = torch.zeros(0)  # only the TPM reads them
        subparts = Subparts(hierarchy.presence, hierarchy.poses, hierarchy.colours, no_features)
        return self.decode_parts(subparts, hierarchy.relations, images)

    def build_hierarchy(self, subparts: Subparts, relations: Tensor, size: int) -> Hierarchy:
        """Returns the hierarchy, with positions in pixels of a crop whose side is `size`."""
        positions = affine.to_pixels(self.bank.compute_positions(subparts.pose), size)
        return Hierarchy(subparts.presence, positions, relations, subparts.pose, subparts.colour)
