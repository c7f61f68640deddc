"""Generates a face in a requested view (Sec. 2.2)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.mvp.network import EncodedFaces, MultiViewPerceptron
from faceparts.methods.mvp.sampling import CANDIDATE_COUNT
from faceparts.nn.filters import resize_bilinear

_SEARCH_BATCH_SIZE = 16  # keeps a search within the CPU's cache

# Maps the network, [B, identity_units] features and [B, Z] yaws to [B, Z, D] view codes.
CodeSelector = Callable[[MultiViewPerceptron, Tensor, Tensor], Tensor]


@torch.no_grad()
def search_codes(network: MultiViewPerceptron, h2: Tensor, yaws: Tensor) -> Tensor:
    """Sec. 2.2: for each yaw, selects the sampled code with the largest p(v | y, h^v)."""
    decoder, candidates = network.decoder, network.code_sampler.fixed_codes[:CANDIDATE_COUNT]
    # U4 and U5 are linear, so their product gives each candidate's view without its image.
    weight = decoder.image_to_view.weight @ decoder.to_image.weight
    bias = decoder.image_to_view(decoder.to_image.bias)
    chunks = []
    for h2_chunk in h2.split(_SEARCH_BATCH_SIZE):
        _, h4, next_codes = decoder.compute_hidden_layers(h2_chunk, candidates[None])
        chunks.append(decoder.compute_view(functional.linear(h4, weight, bias), next_codes))
    views = torch.cat(chunks)
    best_indices = [
        network.view_likelihood.compute_nll(views, yaw, network.trained_views).argmin(1)
        for yaw in yaws.T
    ]
    return candidates[torch.stack(best_indices, 1)]


def decode_views(
    network: MultiViewPerceptron, h2: Tensor, yaws: Tensor, select_codes: CodeSelector
) -> Tensor:
    """Returns [B, Z, C, s, s] standardized images at the [B, Z] yaws, at the decoder's size s."""
    size = network.decoder.output_size
    images: Tensor = network.decoder(h2, select_codes(network, h2, yaws)).image
    return images.unflatten(2, (-1, size, size))


class ViewSynthesizer(nn.Module):
    """The interface behind the network's `synthesize` and `synthesize_all_views`."""

    def synthesize(self, network: MultiViewPerceptron, faces: EncodedFaces, yaw: Tensor) -> Tensor:
        """Returns [B, C, H, W] images, from 0 to 1, of the same people at the [B] yaws."""
        raise NotImplementedError

    def synthesize_all_views(
        self, network: MultiViewPerceptron, faces: EncodedFaces
    ) -> tuple[Tensor, Tensor]:
        """Returns [B, V, C, H, W] images in the trained views, and the inputs' [B] yaws."""
        raise NotImplementedError


class DecoderSynthesizer(ViewSynthesizer):
    """Generates views with Fig. 2's decoder, from the codes that `select_codes` chooses."""

    def __init__(self, select_codes: CodeSelector = search_codes) -> None:
        super().__init__()
        self.select_codes = select_codes

    def synthesize(self, network: MultiViewPerceptron, faces: EncodedFaces, yaw: Tensor) -> Tensor:
        views = decode_views(network, faces.h2, yaw[:, None], self.select_codes)
        return _destandardize(views[:, 0], faces.images.shape[-1])

    def synthesize_all_views(
        self, network: MultiViewPerceptron, faces: EncodedFaces
    ) -> tuple[Tensor, Tensor]:
        yaw, views = network.yaw_estimator.estimate_with_views(network, faces)
        return _destandardize(views, faces.images.shape[-1]), yaw


def _destandardize(images: Tensor, size: int) -> Tensor:
    """Maps the decoder's unit-variance output to values around mid-grey, at the side `size`."""
    images = images if images.shape[-1] == size else resize_bilinear(images, size)
    return (0.55 + 0.11 * images).clamp(0, 1)
