"""The groupings that `VotingGrouping` replaced. Stored runs open and resume with them; new ones cannot."""

import torch
from torch import Tensor

from faceparts.methods.hpcapsule.decoder import BACKGROUND_WEIGHT, TemplateBank, TemplateDecoder
from faceparts.methods.hpcapsule.encoder import Subparts
from faceparts.methods.hpcapsule.extensions import part_maps
from faceparts.methods.hpcapsule.extensions.canonical_masks import compute_frames, fit_mean_face
from faceparts.methods.hpcapsule.grouping import EncodedSample, KMeansGrouping
from faceparts.methods.illumination import compute_detail
from faceparts.nn import affine
from faceparts.nn.filters import gaussian_blur
from faceparts.ops.sampling import grid_sample

SUPERSEDED_GROUPINGS = ("detail", "shape")
_CARRIED_MASK_SIZE = 32


class _FeatureClusters(KMeansGrouping):
    """K-means makes M - 1 features of the subparts that have a weight. The others are the last part."""

    subpart_weights: Tensor  # [K]

    def __init__(self, subpart_count: int, part_count: int) -> None:
        super().__init__(subpart_count, part_count - 1)
        self.register_buffer("subpart_weights", torch.ones(subpart_count))

    def compute_masses(self, subparts: Subparts, bank: TemplateBank) -> Tensor:
        return super().compute_masses(subparts, bank) * self.subpart_weights

    def compute_pseudo_labels(self, subparts: Subparts, bank: TemplateBank) -> Tensor:
        labels = super().compute_pseudo_labels(subparts, bank)
        is_feature = (self.subpart_weights > 0).to(labels)[:, None]
        return torch.cat([labels * is_feature, (1 - is_feature).expand_as(labels[..., :1])], -1)

    def compute_mixing_weights(self, subparts: Subparts, relations: Tensor) -> Tensor:
        return relations[..., :-1] * (subparts.presence * self.subpart_weights)[..., None]

    def count_cluster_sizes(self) -> list[float]:
        return self.assignment[self.subpart_weights > 0].sum(0).tolist()


class DetailGrouping(_FeatureClusters):
    """`detail`: Eq. 9's maps, of the subparts that explain more detail than the median."""

    def __init__(self, subpart_count: int, part_count: int, smoothing: float) -> None:
        super().__init__(subpart_count, part_count)
        self.smoothing = smoothing

    def fit(self, sample: EncodedSample, decoder: TemplateDecoder, reinitialize: bool) -> None:
        if reinitialize:
            self.subpart_weights.copy_(_measure_excess_detail(sample, decoder))
        super().fit(sample, decoder, reinitialize)

    def render_part_maps(
        self, subparts: Subparts, relations: Tensor, decoder: TemplateDecoder, images: Tensor
    ) -> Tensor:
        maps, foreground = self.render_visibility(subparts, relations, decoder, images.shape[-1])
        maps, foreground = part_maps.smooth_maps(maps, foreground, self.smoothing)
        height = maps.square().sum((2, 3), keepdim=True) / (maps.sum((2, 3), keepdim=True) + 1e-12)
        return part_maps.append_skin_part(maps / (height + 1e-12), foreground)


def _measure_excess_detail(sample: EncodedSample, decoder: TemplateDecoder) -> Tensor:
    """Returns [K] how far the detail under each subpart exceeds the median, with a mean of 1."""
    rows = slice(len(sample.images) // 2)  # without the mirror images
    images, foreground = sample.images[rows], sample.foreground[rows]
    interior = (2 * gaussian_blur(foreground, 0.0625) - 1).clamp(0, 1) ** 3
    detail = compute_detail(images, foreground, 0.08) * interior
    with torch.enable_grad():
        # The maps' gradient sums any per-pixel quantity over each subpart's footprint.
        presence = sample.subparts.presence[rows, :, None].repeat(1, 1, 3).requires_grad_()
        maps = decoder.render_visibility(sample.subparts.pose[rows], presence, images.shape[-1])
        total = maps[:, 0].detach() + BACKGROUND_WEIGHT
        per_pixel = torch.stack([detail / total, foreground / total, torch.ones_like(total)], 1)
        (sums,) = torch.autograd.grad(maps, presence, per_pixel)
    amount, pixel_count, mixing_weight = (sums * presence).sum(0).T
    density = amount / (pixel_count + len(images))  # a pixel more per face damps idle subparts
    excess: Tensor = pixel_count * (density - density.median()).relu() / (mixing_weight + 1e-6)
    return excess / (excess.mean() + 1e-12)


class ShapeGrouping(_FeatureClusters):
    """`shape`: each subpart carries its feature's canonical mask in its own frame.

    The arguments are those of `VotingGrouping`, of which `fit_once` has no effect.
    """

    carried_masks: Tensor  # [K, _CARRIED_MASK_SIZE, _CARRIED_MASK_SIZE]

    def __init__(
        self,
        subpart_count: int,
        part_count: int,
        template_scale: float,
        fit_once: bool = False,
        foreground: part_maps.LearnedForeground | None = None,
    ) -> None:
        super().__init__(subpart_count, part_count)
        self.template_scale, self.foreground = template_scale, foreground
        shape = subpart_count, _CARRIED_MASK_SIZE, _CARRIED_MASK_SIZE
        self.register_buffer("carried_masks", torch.zeros(shape))

    def fit(self, sample: EncodedSample, decoder: TemplateDecoder, reinitialize: bool) -> None:
        previous = None if reinitialize else (self.subpart_weights, self.assignment)
        face = fit_mean_face(
            sample, decoder.bank, self.template_scale, self.assignment.shape[1], 0.6, previous
        )
        self.assignment.copy_(face.assignment)
        self.subpart_weights.copy_(face.overlap.amax(1))
        grid = affine.build_sampling_grid(face.frames, _CARRIED_MASK_SIZE)
        masks = grid_sample(face.masks[face.assignment.argmax(1), None], grid)[:, 0]
        self.carried_masks.copy_(masks * (masks > 0.02) * (self.subpart_weights > 0)[:, None, None])

    def render_part_maps(
        self, subparts: Subparts, relations: Tensor, decoder: TemplateDecoder, images: Tensor
    ) -> Tensor:
        frames, size = compute_frames(subparts, decoder.bank, self.template_scale), images.shape[-1]
        votes = self.compute_mixing_weights(subparts, relations)
        votes = (votes + 1e-6 * self.subpart_weights[:, None]) * self.assignment
        votes = votes / (votes.sum(1, keepdim=True) + 1e-12)
        masks = decoder.render_maps(frames, votes, self.carried_masks, size)
        coverage = decoder.render_visibility(subparts.pose, subparts.presence[..., None], size)
        return part_maps.compose_feature_masks(masks, coverage, images, self.foreground)
