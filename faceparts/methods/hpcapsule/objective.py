"""HP-Capsule's training objective: L_subpart (Eq. 8), and in stage 2 also L_part (Eq. 13).

The terms are unweighted here. `MethodModule.add_total_loss` multiplies each by its lambda, which is
the setting `<term>_weight`, or 1 for the reconstruction.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from faceparts.methods.hpcapsule import losses
from faceparts.methods.hpcapsule.decoder import TemplateDecoder
from faceparts.methods.hpcapsule.encoder import Subparts
from faceparts.methods.hpcapsule.network import CapsuleNetwork
from faceparts.types import Number


@dataclass
class EncodedBatch:
    """[B, 3, S, S] images and their [B, S, S] foreground, with the subparts in the same frame."""

    images: Tensor
    foreground: Tensor
    subparts: Subparts


class Target(NamedTuple):
    """The [B, 3, S, S] pixels that Eq. 5 explains, and the [B, S, S] weight of each."""

    pixels: Tensor
    weights: Tensor


class LossInputs(NamedTuple):
    """What an extra loss receives. `images` are the batch's own, before any warp."""

    network: CapsuleNetwork
    images: Tensor
    encoded: EncodedBatch
    target: Target
    scheduled: Mapping[str, Number]


def encode_once(network: CapsuleNetwork, images: Tensor, foreground: Tensor) -> EncodedBatch:
    return EncodedBatch(images, foreground, network.encoder(images))


def build_plain_target(images: Tensor, foreground: Tensor) -> Target:
    return Target(images, foreground)


def compute_reconstruction(
    decoder: TemplateDecoder, encoded: EncodedBatch, target: Target, sigma: Number
) -> Tensor:
    likelihood, coverage = decoder(target.pixels, encoded.subparts, sigma)  # Eq. 3 and 4
    return losses.compute_reconstruction_loss(  # Eq. 5
        likelihood, coverage, encoded.foreground, target.weights, sigma
    )


class CapsuleObjective(nn.Module):
    """Computes the loss terms of a batch. The defaults are the paper's, and `build.py` can replace them.

    Args:
        active_count: Eq. 6's tau.
        encode_batch: Runs the encoder on a training batch.
        build_target: Gives Eq. 5 its pixels.
        reconstruct: Computes Eq. 3 to 5.
        extra_losses: Further terms by name, each a module from `LossInputs` to a scalar.
        silhouette_size: The side at which Eq. 11 compares the part maps.
    """

    def __init__(
        self,
        active_count: float,
        encode_batch: Callable[[CapsuleNetwork, Tensor, Tensor], EncodedBatch] = encode_once,
        build_target: Callable[[Tensor, Tensor], Target] = build_plain_target,
        reconstruct: Callable[..., Tensor] = compute_reconstruction,
        extra_losses: Mapping[str, nn.Module] | None = None,
        silhouette_size: int = 16,
    ) -> None:
        super().__init__()
        self.active_count, self.silhouette_size = active_count, silhouette_size
        self.encode_batch, self.build_target = encode_batch, build_target
        self.reconstruct = reconstruct
        self.extra_losses = nn.ModuleDict(extra_losses)

    def forward(
        self,
        network: CapsuleNetwork,
        images: Tensor,
        foreground: Tensor,
        scheduled: Mapping[str, Number],
        train_parser: bool,
    ) -> dict[str, Tensor]:
        """Returns the unweighted terms for [B, 3, S, S] images with [B, S, S] masks.

        `scheduled` has the current `sigma` of Eq. 5. `train_parser` adds Eq. 13's terms.
        """
        encoded = self.encode_batch(network, images, foreground)  # Eq. 1
        target = self.build_target(encoded.images, encoded.foreground)
        terms = self.compute_subpart_losses(network, encoded, target, scheduled["sigma"])  # Eq. 8
        inputs = LossInputs(network, images, encoded, target, scheduled)
        # The paper has no extra losses.
        terms |= {name: loss(inputs) for name, loss in self.extra_losses.items()}
        if train_parser:
            terms |= self.compute_part_losses(network, encoded.subparts)  # Eq. 13
        return terms

    def compute_subpart_losses(
        self, network: CapsuleNetwork, encoded: EncodedBatch, target: Target, sigma: Number
    ) -> dict[str, Tensor]:
        """Returns the terms of Eq. 8."""
        visibility, texels = network.bank.visibility, network.bank.texels
        reconstruction = self.reconstruct(network.decoder, encoded, target, sigma)  # Eq. 3 to 5
        return {
            "reconstruction": reconstruction,
            "presence": losses.compute_presence_loss(  # Eq. 6
                encoded.subparts.presence, self.active_count
            ),
            "concentration": losses.compute_concentration_loss(visibility, texels),  # Eq. 7
            "balance": losses.compute_balance_loss(visibility),  # Eq. 7
        }

    def compute_part_losses(self, network: CapsuleNetwork, subparts: Subparts) -> dict[str, Tensor]:
        """Returns the terms of Eq. 13."""
        log_relations = network.parser(subparts, network.bank)  # Eq. 2
        weights = network.grouping.compute_mixing_weights(subparts, log_relations.exp())
        labels = network.compute_pseudo_labels(subparts)
        return {
            "classification": losses.compute_classification_loss(log_relations, labels),  # Eq. 10
            "silhouette": losses.compute_silhouette_loss(  # Eq. 11, of Eq. 9's maps
                network.decoder.render_visibility(subparts.pose, weights, self.silhouette_size)
            ),
            "relation": losses.compute_relation_loss(log_relations),  # Eq. 12
        }
