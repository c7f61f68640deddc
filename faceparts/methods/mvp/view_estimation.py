"""Estimates the view of an input (Sec. 2.3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.mvp.network import EncodedFaces, MultiViewPerceptron
from faceparts.methods.mvp.synthesis import CodeSelector, decode_views, search_codes
from faceparts.nn.filters import normalise_local_contrast, resize_by_averaging


class YawEstimator(nn.Module):
    """The interface behind the network's `estimate_yaw`.

    Args:
        select_codes: Chooses the view codes of the images that it decodes.
    """

    def __init__(self, select_codes: CodeSelector = search_codes) -> None:
        super().__init__()
        self.select_codes = select_codes

    def estimate(self, network: MultiViewPerceptron, faces: EncodedFaces) -> Tensor:
        """Returns the inputs' [B] yaws, in degrees."""
        return self.estimate_with_views(network, faces)[0]

    def estimate_with_views(
        self, network: MultiViewPerceptron, faces: EncodedFaces
    ) -> tuple[Tensor, Tensor]:
        """Returns the [B] yaws, and the decoder's [B, V, C, s, s] images in the trained views.

        One call gives both, so that they share the search for codes.
        """
        raise NotImplementedError


class NearestViewEstimator(YawEstimator):
    """Sec. 2.3: generates every view, and takes the yaw of the one most similar to the input.

    The paper compares the view softmaxes for discrete views, and takes the least |x - y_z|^2 for
    continuous ones. For both, this takes the greatest cosine between the images' local contrast.
    """

    def estimate_with_views(
        self, network: MultiViewPerceptron, faces: EncodedFaces
    ) -> tuple[Tensor, Tensor]:
        images, _, h2 = faces
        yaws = network.view_likelihood.list_candidate_yaws(network.views)
        views = decode_views(network, h2, yaws.expand(len(images), -1), self.select_codes)
        # By local contrast, since the input need not be under the neutral light of the outputs.
        candidates = normalise_local_contrast(views.flatten(0, 1)).view(*views.shape[:2], -1)
        inputs = normalise_local_contrast(
            resize_by_averaging(images, network.decoder.output_size)
        ).flatten(1)[:, None]
        nearest = functional.cosine_similarity(candidates, inputs, dim=-1).argmax(1)
        return yaws[nearest], views[:, torch.isin(yaws, network.views)]
