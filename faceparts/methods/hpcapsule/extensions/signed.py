"""Our `signed` reading of Eq. 4 and 5, in which pixels run from -1 to 1, so that the VAF's -1 is black."""

from torch import Tensor

from faceparts.methods.hpcapsule import losses
from faceparts.methods.hpcapsule.decoder import BACKGROUND_WEIGHT, TemplateDecoder
from faceparts.methods.hpcapsule.objective import EncodedBatch, Target
from faceparts.types import Number


class SignedTemplateDecoder(TemplateDecoder):
    @property
    def template_values(self) -> Tensor:
        return 2 * self.bank.templates - 1


def compute_signed_reconstruction(
    decoder: TemplateDecoder, encoded: EncodedBatch, target: Target, sigma: Number
) -> Tensor:
    """L_rec for a face on black, which the texels that Eq. 4 sets to -1 explain too."""
    foreground, sigma = encoded.foreground, 2 * sigma
    pixels = 2 * target.pixels * foreground[:, None] - 1
    likelihood, coverage = decoder(pixels, encoded.subparts, sigma)
    odds = coverage * (1 / BACKGROUND_WEIGHT)
    gaussians = losses.compute_peak_density(sigma) * (
        1 - foreground + likelihood / BACKGROUND_WEIGHT
    )
    density = losses.BACKGROUND_DENSITY + losses.OUTLIER_DENSITY * odds + gaussians
    loss: Tensor = ((target.weights + 1 - foreground) * ((odds + 1) / density).log()).mean()
    return loss
