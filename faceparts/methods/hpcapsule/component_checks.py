"""Runs a user's encoder or grouping once as the network is built, and checks its outputs."""

import torch

from faceparts.errors import UserError
from faceparts.methods.hpcapsule.encoder import Subparts
from faceparts.methods.hpcapsule.network import CapsuleNetwork
from faceparts.methods.hpcapsule.settings import HPCapsuleSettings
from faceparts.methods.output_checks import require_shape
from faceparts.nn.modes import evaluation_mode


def validate_components(network: CapsuleNetwork, settings: HPCapsuleSettings) -> None:
    encoder, size = f"--model.encoder {settings.encoder}", settings.image_size
    leading = {"B": 2, "K": settings.subparts}
    with evaluation_mode(network), torch.random.fork_rng(devices=[]):
        subparts = network.encoder(torch.rand(2, 3, size, size))
        if not isinstance(subparts, Subparts):
            raise UserError(
                f"{encoder} must return faceparts.Subparts, not a {type(subparts).__name__}."
            )
        require_shape(f"The presence from {encoder}", subparts.presence, **leading)
        require_shape(f"The pose from {encoder}", subparts.pose, **leading, rows=2, columns=3)
        require_shape(f"The colour from {encoder}", subparts.colour, **leading, channels=3)
        feature_size = network.encoder.feature_size
        require_shape(
            f"The feature from {encoder}", subparts.feature, **leading, feature_size=feature_size
        )
        labels = network.compute_pseudo_labels(subparts)
    description = f"The pseudo-labels from --model.grouping {settings.grouping}"
    require_shape(description, labels, **leading, M=settings.parts)
