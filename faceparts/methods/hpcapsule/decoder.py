"""The templates, and the decoder that places them in the image (Eq. 3 to 5, and Eq. 9's V^p)."""

import torch
from torch import Tensor, nn

from faceparts import ops
from faceparts.methods.hpcapsule.encoder import Subparts
from faceparts.nn.filters import compute_pixel_centres
from faceparts.types import Number

BACKGROUND_WEIGHT = 0.02  # the mixing weight of the component that explains what is not face


class TemplateBank(nn.Module):
    """The templates T and visibility maps V of Eq. 3, which all images share.

    Args:
        subpart_count: K.
        template_size: A template's side in texels.
        initial_radius: Of each visibility map's starting disc, as a fraction of half its side.
        activation: The VAF (Eq. 4), which decides which texels are visible.
    """

    texels: Tensor  # [T * T, 2] their x and y

    def __init__(
        self,
        subpart_count: int,
        template_size: int,
        initial_radius: float,
        activation: ops.Activation,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.register_buffer("texels", compute_pixel_centres(template_size), persistent=False)
        shape = template_size, template_size
        disc = 8 * (initial_radius - self.texels.norm(dim=1)).view(shape)
        self.template_logits = nn.Parameter(0.05 * torch.randn(subpart_count, *shape))
        self.visibility_logits = nn.Parameter(disc.repeat(subpart_count, 1, 1))

    @property
    def templates(self) -> Tensor:
        """The templates, of shape [K, T, T], from 0 to 1."""
        return self.template_logits.sigmoid()

    @property
    def visibility(self) -> Tensor:
        """The visibility maps, of shape [K, T, T], from 0 to 1."""
        return self.visibility_logits.sigmoid()

    def compute_positions(self, pose: Tensor) -> Tensor:
        """Returns the [B, K, 2] centroids of the visibility maps under [B, K, 2, 3] poses."""
        weights = self._compute_texel_weights()
        centroid = weights @ self.texels / (weights.sum(1, keepdim=True) + 1e-6)
        return pose[..., 2] + (pose[..., :2] * centroid[:, None]).sum(-1)

    def compute_areas(self, pose: Tensor) -> Tensor:
        """Returns the [B, K] visible areas under those poses, as fractions of the image."""
        determinant = pose[..., 0, 0] * pose[..., 1, 1] - pose[..., 0, 1] * pose[..., 1, 0]
        return determinant.abs() * self._compute_texel_weights().mean(1)

    def _compute_texel_weights(self) -> Tensor:
        """Returns [K, T * T] the visibility as the mixing weight counts it, with no gradient."""
        visibility = self.visibility_logits.detach().sigmoid()
        return visibility.sub_(self.activation.cutoff).relu_().flatten(1)


class TemplateDecoder(nn.Module):
    """Warps each template by its pose, applies the VAF, and sums over the subparts.

        V, T  = AffineTrans(V_k, T_k, theta_k)       Eq. 3
        value = T if V >= gamma, else -1             Eq. 4, the VAF
        w_k   = p_k V                                the mixing weight in Eq. 5 and 9

    That is `vaf: printed`. The default, `vaf: continuous`, is our reading of Eq. 4: it keeps T and
    takes w_k = p_k max(V - gamma, 0). `ops/reference_backend.py:mixture` has these lines in plain
    torch. The other backends fuse them, and visit only the pixels that a template covers.

    Args:
        bank: The templates, with the VAF.
        backend: Which implementation in `ops` to use.
    """

    def __init__(self, bank: TemplateBank, backend: ops.Backend) -> None:
        super().__init__()
        self.bank, self.backend = bank, backend

    @property
    def template_values(self) -> Tensor:
        """The [K, T, T] templates, in the range of the pixels that they explain."""
        return self.bank.templates

    def forward(self, target: Tensor, subparts: Subparts, sigma: Number) -> tuple[Tensor, Tensor]:
        """Evaluates Eq. 5's Gaussian mixture at each pixel of a [B, 3, H, W] target.

        Returns:
            The likelihood, sum_k w_k exp(-|I - C_k value|^2 / 2 sigma^2), and the coverage, sum_k w_k.
            Both are [B, H, W].
        """
        capsules = subparts.pose, subparts.presence, subparts.colour
        templates = self.template_values, self.bank.visibility
        return ops.mixture(target, *capsules, *templates, sigma, self.bank.activation, self.backend)

    def render_visibility(self, pose: Tensor, weights: Tensor, size: int) -> Tensor:
        """Sums the warped visibility maps into M maps. With `weights` r p, these are Eq. 9's V^p.

        Args:
            pose: [B, K, 2, 3].
            weights: [B, K, M].
            size: The side of the maps, in pixels.

        Returns:
            Maps of shape [B, M, size, size].
        """
        bank = self.bank
        return ops.part_maps(
            pose, weights, bank.visibility, (size, size), bank.activation, self.backend
        )

    def render_maps(self, pose: Tensor, weights: Tensor, maps: Tensor, size: int) -> Tensor:
        """As `render_visibility`, for any [K, T, T] `maps`, and with no VAF."""
        return ops.part_maps(pose, weights, maps, (size, size), ops.Activation(), self.backend)


def compute_foreground(coverage: Tensor) -> Tensor:
    """Returns the subparts' fraction of the mixing weight at each pixel, against the background's."""
    return coverage / (coverage + BACKGROUND_WEIGHT)
