"""The encoder of our recipes, and an input scaling for the paper's dense one."""

from torch import Tensor, nn

from faceparts.methods.mvp.network import IdentityEncoder, build_dense_layer


class TrunkEncoder(IdentityEncoder):
    """Computes h1 with `trunk`, whose width is `identity_units`, and h2 with a residual layer."""

    def __init__(self, trunk: nn.Module, identity_units: int) -> None:
        super().__init__()
        self.to_h1 = trunk
        self.to_h2 = build_dense_layer(identity_units, identity_units)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        h1 = self.to_h1(images)
        return h1, h1 + self.to_h2(h1)


def scale_square_root(images: Tensor) -> Tensor:
    """Expands the contrast of shadows and keeps the skin tone. Its slope is finite at black."""
    return 5 * ((images.relu() + 1e-3).sqrt() - 0.5)
