"""The loss terms that we add to Eq. 8. Each maps `LossInputs` to an unweighted scalar."""

from typing import Any

import torch
from torch import Tensor, nn

from faceparts.methods.hpcapsule.extensions.training_views import TwoLookBatch
from faceparts.methods.hpcapsule.objective import LossInputs
from faceparts.nn import affine

_PATCH_IMAGE_COUNT = 4  # of each batch; a template averages them over many steps


class PresenceBinarizationLoss(nn.Module):
    """`decision`: 1 at a presence of one half, and 0 at a presence of 0 or 1.

    It is ramped in, because a subpart that turns off too early never finds its position.
    """

    def forward(self, inputs: LossInputs) -> Tensor:
        presence = inputs.encoded.subparts.presence
        return inputs.scheduled["loss_ramp"] * (4 * (presence * (1 - presence)).mean())


class TemplatePatchLoss(nn.Module):
    """`likeness`: each template's squared difference from the target's pixels under it.

    Eq. 5 alone lets a subpart explain a few shades, and leave the rest to those that it overlaps.
    """

    def forward(self, inputs: LossInputs) -> Tensor:
        rows, subparts = slice(_PATCH_IMAGE_COUNT), inputs.encoded.subparts.detach()
        templates = inputs.network.bank.templates
        planes = torch.stack(
            [inputs.target.pixels[rows].mean(1), inputs.encoded.foreground[rows]], 1
        )
        grey, foreground = affine.extract_patches(
            planes, subparts.pose[rows], templates.shape[-1]
        ).unbind(1)
        weights = foreground * subparts.presence[rows, :, None, None]
        return ((grey - templates).square() * weights).mean()


class LookConsistencyLoss(nn.Module):
    """`consistency`: the distance between the two views' positions, with the aligned view as target."""

    def forward(self, inputs: LossInputs) -> Tensor:
        assert isinstance(inputs.encoded, TwoLookBatch)
        coarse, aligned = inputs.encoded.look_positions.unbind(1)
        return ((coarse - aligned.detach()).square().sum(-1) + 1e-5).sqrt().mean()


class DriftLoss(nn.Module):
    """`drift`: how far the subparts' mean positions have moved since training began.

    Without it, the feature loss collapses all subparts onto a few corners.
    """

    def forward(self, inputs: LossInputs) -> Tensor:
        assert isinstance(inputs.encoded, TwoLookBatch)
        network: Any = inputs.network
        offsets: Tensor = inputs.encoded.aligned_positions.mean(0) - network.aligner.mean_positions
        return offsets.square().sum(-1).mean()
