"""Estimates an input's yaw by regression, instead of Sec. 2.3's search."""

from torch import Tensor, nn

from faceparts.methods.mvp.network import EncodedFaces, MultiViewPerceptron
from faceparts.methods.mvp.synthesis import CodeSelector, decode_views
from faceparts.methods.mvp.view_estimation import YawEstimator
from faceparts.methods.mvp.view_likelihood import YAW_UNIT


class YawRegressor(YawEstimator):
    """A two-layer perceptron on h1, which `YawLoss` trains."""

    def __init__(self, identity_units: int, select_codes: CodeSelector) -> None:
        super().__init__(select_codes)
        self.layers = nn.Sequential(
            nn.ReLU(), nn.Linear(identity_units, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, h1: Tensor) -> Tensor:
        """Returns [B] yaws, in units of `YAW_UNIT` degrees."""
        yaw: Tensor = self.layers(h1)[:, 0]
        return yaw

    def estimate(self, network: MultiViewPerceptron, faces: EncodedFaces) -> Tensor:
        yaw: Tensor = YAW_UNIT * self(faces.h1)
        return yaw

    def estimate_with_views(
        self, network: MultiViewPerceptron, faces: EncodedFaces
    ) -> tuple[Tensor, Tensor]:
        yaws = network.views.expand(len(faces.h2), -1)
        return self.estimate(network, faces), decode_views(
            network, faces.h2, yaws, self.select_codes
        )
