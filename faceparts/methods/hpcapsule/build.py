"""Assembles HP-Capsule's components, the paper's and ours, from the flat settings."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from faceparts import ops
from faceparts.errors import UserError
from faceparts.methods.hpcapsule.component_checks import validate_components
from faceparts.methods.hpcapsule.decoder import TemplateBank, TemplateDecoder
from faceparts.methods.hpcapsule.encoder import ResidualTrunk, SCAEEncoder, SubpartEncoder
from faceparts.methods.hpcapsule.extensions import losses, training_views
from faceparts.methods.hpcapsule.extensions.alignment import FaceAligner
from faceparts.methods.hpcapsule.extensions.anchored_encoder import AnchoredEncoder
from faceparts.methods.hpcapsule.extensions.feature_consistency import FeatureConsistencyLoss
from faceparts.methods.hpcapsule.extensions.keypoints import KeypointHead
from faceparts.methods.hpcapsule.extensions.motion import MotionGrouping
from faceparts.methods.hpcapsule.extensions.network import ExtendedCapsuleNetwork
from faceparts.methods.hpcapsule.extensions.part_maps import (
    LearnedForeground,
    normalize_smoothed_maps,
)
from faceparts.methods.hpcapsule.extensions.signed import (
    SignedTemplateDecoder,
    compute_signed_reconstruction,
)
from faceparts.methods.hpcapsule.extensions.superseded import DetailGrouping, ShapeGrouping
from faceparts.methods.hpcapsule.extensions.target import build_weighted_target
from faceparts.methods.hpcapsule.extensions.timm_trunk import TimmTrunk
from faceparts.methods.hpcapsule.extensions.voting import VotingGrouping
from faceparts.methods.hpcapsule.grouping import (
    KMeansGrouping,
    MapKMeansGrouping,
    PartGrouping,
    SharedKMeansGrouping,
)
from faceparts.methods.hpcapsule.objective import CapsuleObjective, compute_reconstruction
from faceparts.methods.hpcapsule.parsing import ParsingModule
from faceparts.methods.hpcapsule.settings import HPCapsuleSettings as Settings
from faceparts.methods.settings import build_component, get_component_paths, get_import_path


def build_network(
    settings: Settings, encoder_choice: str | type, grouping_choice: str | type
) -> ExtendedCapsuleNetwork:
    """Builds the network. The choices are the settings of those names, or the classes that they name."""
    encoder = build_component("encoder", encoder_choice, _ENCODERS, SubpartEncoder, settings)
    if not isinstance(getattr(encoder, "feature_size", None), int):
        raise UserError(f"--model.encoder {settings.encoder} must set feature_size to an integer.")
    bank = TemplateBank(
        settings.subparts, settings.template_size, settings.first_radius, _build_vaf(settings)
    )
    network = ExtendedCapsuleNetwork(
        encoder,
        (SignedTemplateDecoder if settings.signed else TemplateDecoder)(bank, settings.backend),
        ParsingModule(
            settings.subparts, settings.parts, settings.template_size, encoder.feature_size
        ),
        build_component("grouping", grouping_choice, _GROUPINGS, PartGrouping, settings),
        FaceAligner(settings.subparts, settings.looks, fit_once=settings.consistency_weight > 0),
        KeypointHead(settings.subparts, settings.points),
        settings,
    )
    if get_component_paths(vars(settings)):
        validate_components(network, settings)
    return network


def build_stored_network(encoder: str | type, grouping: str | type, **stored: Any) -> nn.Module:
    """Builds the network from a checkpoint's complete settings, without importing Lightning."""
    names = (get_import_path(c) if isinstance(c, type) else c for c in (encoder, grouping))
    settings = Settings(encoder=next(names), grouping=next(names), **stored)
    return build_network(settings, encoder, grouping)


def build_objective(settings: Settings) -> CapsuleObjective:
    """Builds the losses. An addition of ours whose setting is 0 is left out."""
    augmentation = training_views.InputAugmentation(
        settings.recolour, settings.decolour, settings.occlude
    )
    uses_two_looks = settings.consistency_weight > 0
    encode = training_views.encode_two_looks if uses_two_looks else training_views.encode_one_look
    extra_losses: dict[str, nn.Module] = {}
    if settings.decision_weight:
        extra_losses["decision"] = losses.PresenceBinarizationLoss()
    if settings.likeness_weight:
        extra_losses["likeness"] = losses.TemplatePatchLoss()
    if uses_two_looks:
        extra_losses["consistency"] = losses.LookConsistencyLoss()
        extra_losses["drift"] = losses.DriftLoss()
    if settings.feature_weight:
        extra_losses["feature"] = FeatureConsistencyLoss(
            settings.subparts, settings.backbone, settings.pretrained
        )
    blur = settings.flatten_light if settings.pixels == "relative" else None
    return CapsuleObjective(
        min(settings.active, settings.subparts),
        partial(encode, augmentation=augmentation),
        partial(build_weighted_target, blur=blur, emphasis=settings.detail_emphasis),
        compute_signed_reconstruction if settings.signed else compute_reconstruction,
        extra_losses,
        settings.silhouette_size,
    )


def _build_vaf(settings: Settings) -> ops.Activation:
    if settings.vaf == "continuous":
        return ops.Activation.continuous(settings.threshold)
    if settings.vaf == "printed":
        return ops.Activation.printed(settings.threshold)
    return ops.Activation()


def _build_encoder(cls: Callable[..., SubpartEncoder], settings: Settings) -> SubpartEncoder:
    channels = 2 * settings.width
    trunk = (
        TimmTrunk(settings.trunk, settings.image_size, channels)
        if settings.trunk
        else ResidualTrunk(settings.image_size, settings.width)
    )
    return cls(trunk, channels, settings.subparts, settings.template_scale)


def _build_kmeans_grouping(cls: type[KMeansGrouping], settings: Settings) -> PartGrouping:
    normalize = partial(normalize_smoothed_maps, smoothing=settings.smoothing)
    return cls(settings.subparts, settings.parts, normalize)


def _build_mask_grouping(cls: Callable[..., PartGrouping], settings: Settings) -> PartGrouping:
    foreground = LearnedForeground() if settings.foreground == "outline" else None
    return cls(
        settings.subparts,
        settings.parts,
        settings.template_scale,
        settings.keep_outlines,
        foreground,
    )


_ENCODERS: dict[str, Callable[[Settings], SubpartEncoder]] = {
    "scae": partial(_build_encoder, SCAEEncoder),
    "anchored": partial(_build_encoder, AnchoredEncoder),
}
_GROUPINGS: dict[str, Callable[[Settings], PartGrouping]] = {
    "position": partial(_build_kmeans_grouping, KMeansGrouping),
    "trajectory": partial(_build_kmeans_grouping, SharedKMeansGrouping),
    "maps": partial(_build_kmeans_grouping, MapKMeansGrouping),
    "motion": partial(_build_kmeans_grouping, MotionGrouping),
    "votes": partial(_build_mask_grouping, VotingGrouping),
    # Only for stored runs.
    "shape": partial(_build_mask_grouping, ShapeGrouping),
    "detail": lambda settings: DetailGrouping(
        settings.subparts, settings.parts, settings.smoothing
    ),
}
