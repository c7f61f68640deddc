"""Turns MVP's flat settings into components. It does not import Lightning."""

from typing import Any

import torch

from faceparts.errors import UserError
from faceparts.methods.image_likelihood import GaussianImageLikelihood, get_output_size
from faceparts.methods.mvp.extensions import losses
from faceparts.methods.mvp.extensions.encoders import TrunkEncoder, scale_square_root
from faceparts.methods.mvp.extensions.frontalizer import Frontalizer, FrontalizingSynthesizer
from faceparts.methods.mvp.extensions.running_mean import (
    MeanTrackingSampler,
    RunningMeanSampler,
    select_mean_codes,
)
from faceparts.methods.mvp.extensions.warp_decoder import WarpDecoder, WarpSynthesizer
from faceparts.methods.mvp.extensions.yaw_regression import YawRegressor
from faceparts.methods.mvp.network import (
    Decoder,
    DenseEncoder,
    IdentityEncoder,
    MultiViewPerceptron,
)
from faceparts.methods.mvp.settings import MVPSettings
from faceparts.methods.mvp.synthesis import DecoderSynthesizer, ViewSynthesizer, search_codes
from faceparts.methods.mvp.view_estimation import NearestViewEstimator, YawEstimator
from faceparts.methods.mvp.view_likelihood import (
    ContinuousViewLikelihood,
    DiscreteViewLikelihood,
    ViewLikelihood,
)
from faceparts.methods.settings import build_component, get_component_paths, get_import_path
from faceparts.nn.filters import normalise_local_contrast
from faceparts.nn.frozen_trunk import FrozenTrunk
from faceparts.nn.modes import evaluation_mode
from faceparts.nn.trunks import build_trunk
from faceparts.types import get_channel_count

_INPUT_NORMALIZERS = {"root": scale_square_root, "contrast": normalise_local_contrast}
_SAMPLERS = {"uniform": MeanTrackingSampler, "winners": RunningMeanSampler}
_CODE_SELECTORS = {"search": search_codes, "winners": select_mean_codes}


def build_network(settings: MVPSettings, encoder: str | type) -> MultiViewPerceptron:
    """Builds the network. Components draw their initial weights in the order of the arguments.

    Args:
        settings: The validated settings.
        encoder: `settings.encoder`, or the user's class if that is the class's import path.
    """
    channel_count, output_size = get_channel_count(settings), get_output_size(settings)
    view_likelihood = _build_view_likelihood(settings)
    network = MultiViewPerceptron(
        encoder=_build_encoder(settings, encoder),
        decoder=Decoder(
            settings.identity_units,
            settings.view_units,
            settings.reconstruction_units,
            channel_count,
            output_size,
            view_likelihood.output_count,
        ),
        image_likelihood=GaussianImageLikelihood(channel_count * output_size**2),
        view_likelihood=view_likelihood,
        code_sampler=_SAMPLERS[settings.proposals](settings.view_units, settings.samples),
        yaw_estimator=_build_yaw_estimator(settings),
        synthesizer=_build_synthesizer(settings),
        select_feature_codes=select_mean_codes,
    )
    network.settings = settings
    return network


def build_stored_network(encoder: str | type, **settings: Any) -> MultiViewPerceptron:
    """Builds the network from a checkpoint's complete settings."""
    name = get_import_path(encoder) if isinstance(encoder, type) else encoder
    return build_network(MVPSettings(encoder=name, **settings), encoder)


def build_extra_losses(settings: MVPSettings) -> list[losses.ExtraLoss]:
    """Returns the losses that `settings` add to the paper's."""
    candidates = [
        (settings.yaw_weight, losses.YawLoss()),
        (settings.matching_weight, losses.MatchingLoss()),
        (settings.turned_pairs, losses.WarpLoss(settings.turned_pairs)),
        (settings.identity_weight, losses.IdentityClassificationLoss()),
    ]
    return [loss for is_enabled, loss in candidates if is_enabled]


def _build_encoder(settings: MVPSettings, choice: str | type) -> IdentityEncoder:
    builders = {
        "dense": _build_dense_encoder,
        "convolutional": _build_convolutional_encoder,
        "frozen": _build_frozen_encoder,
    }
    encoder = build_component("encoder", choice, builders, IdentityEncoder, settings)
    if get_component_paths(vars(settings)):
        _validate_encoder_output(encoder, settings)
    return encoder


def _build_dense_encoder(settings: MVPSettings) -> IdentityEncoder:
    pixel_count = get_channel_count(settings) * settings.image_size**2
    normalize_input = _INPUT_NORMALIZERS[settings.dense_input]
    return DenseEncoder(pixel_count, settings.identity_units, normalize_input)


def _build_convolutional_encoder(settings: MVPSettings) -> IdentityEncoder:
    units, channel_count = settings.identity_units, get_channel_count(settings)
    return TrunkEncoder(
        build_trunk(settings.image_size, channel_count, settings.backbone, units), units
    )


def _build_frozen_encoder(settings: MVPSettings) -> IdentityEncoder:
    if settings.backbone is None:
        raise UserError("--model.encoder frozen needs a vision transformer as --model.backbone.")
    units = settings.identity_units
    return TrunkEncoder(FrozenTrunk(settings.backbone, units), units)


def _validate_encoder_output(encoder: IdentityEncoder, settings: MVPSettings) -> None:
    size, units = settings.image_size, settings.identity_units
    with evaluation_mode(encoder):
        outputs = encoder(torch.zeros(2, get_channel_count(settings), size, size))
    tensors = outputs if isinstance(outputs, tuple | list) else [outputs]
    shapes = [list(getattr(tensor, "shape", ())) for tensor in tensors]
    if shapes != [[2, units]] * 2:
        raise UserError(
            f"--model.encoder {settings.encoder} must return h1 and h2, each of shape "
            f"[B, identity_units = {units}]. For B = 2 it returned {shapes}."
        )


def _build_view_likelihood(settings: MVPSettings) -> ViewLikelihood:
    if settings.view == "continuous":
        return ContinuousViewLikelihood(settings.view_sigma)
    return DiscreteViewLikelihood()


def _build_yaw_estimator(settings: MVPSettings) -> YawEstimator:
    select_codes = _CODE_SELECTORS[settings.synthesis]
    if settings.yaw_weight:
        return YawRegressor(settings.identity_units, select_codes)
    return NearestViewEstimator(select_codes)


def _build_synthesizer(settings: MVPSettings) -> ViewSynthesizer:
    if settings.shipped_frontalizer:
        return FrontalizingSynthesizer(WarpDecoder(), Frontalizer()).requires_grad_(False)
    if settings.turned_pairs or settings.shipped_turner:
        return WarpSynthesizer(WarpDecoder().requires_grad_(not settings.shipped_turner))
    return DecoderSynthesizer(_CODE_SELECTORS[settings.synthesis])
