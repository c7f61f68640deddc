"""The user-defined subclass that trained the stored `subclass` runs.

Those runs record its import path, so do not move or rename it.
"""

from torch import nn

import faceparts


class HPCapsuleWithHead(faceparts.HPCapsule):
    """Adds two settings, a linear layer and a loss term, through the documented API only."""

    def __init__(self, head_units: int = 2, head_weight: float = 0.01, **settings):
        super().__init__(**settings)
        self.head = nn.Linear(2, head_units)

    def loss_terms(self, batch):
        positions = self.parse(batch["image"]).positions
        return super().loss_terms(batch) | {"head": self.head(positions).square().mean()}
