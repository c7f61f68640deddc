"""The rows of the parsing table that learn from a few masks: `adapt` and its three controls."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.adaptation import class_fitting, examples, linear_heads, stages
from faceparts.adaptation.fine_tuning import INFERENCE_BATCH_SIZE
from faceparts.data.crops import FaceCropDataset
from faceparts.evaluation.class_scores import fit_constant_map
from faceparts.methods.hpcapsule.extensions.adapted.heads import ClassParser
from faceparts.methods.hpcapsule.extensions.adapted.network import AdaptedNetwork
from faceparts.methods.hpcapsule.extensions.dense import features
from faceparts.types import Parts

_SCRATCH_LEARNING_RATE = 8e-3  # that of the student's own training
_PROBE_PENALTY = 0.01  # the best of 0.0001, 0.01, 0.1 and 0.5 on training faces


@dataclass
class FewShotMethods:
    """Each `run_` method learns from the rows that it is given, and labels `images`.

    Those rows must show every class, so that class indices equal class numbers. The result is
    [N, S, S] class numbers.

    Attributes:
        source: The weights that `adapt` starts from.
        crops: The data set.
        images: [N, 3, S, S] uint8 scored crops.
        step_count: Overrides the number of optimizer steps.
    """

    source: AdaptedNetwork
    crops: FaceCropDataset
    images: Tensor
    step_count: int | None = None

    @property
    def _label_count(self) -> int:
        return 1 + len(self.crops.part_classes)

    def run_constant_map(self, rows: np.ndarray) -> Tensor:
        """Predicts the one label map that fits the examples best."""
        masks = self.crops.get_scoring_batch(rows)["part_mask"].flatten(1)
        counts = torch.stack([(masks == label).sum(0) for label in range(self._label_count)])
        return fit_constant_map(counts).view(self.images.shape[2:]).expand(len(self.images), -1, -1)

    def run_adapt(self, rows: np.ndarray) -> Tensor:
        network = stages.adapt_classes(self.source, self.crops, rows, 1.0, self.step_count)
        return torch.cat([network.segment(batch).labels for batch in self._split_images()])

    def run_scratch(self, rows: np.ndarray) -> Tensor:
        """Trains the parser from random weights, for the most steps that `adapt` takes."""
        parser = ClassParser(self.source.base.student, self._label_count - 1)
        for layer in parser.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
                layer.reset_parameters()
        step_count = self.step_count or class_fitting.MAX_STEP_COUNT
        schedule = class_fitting.Schedule(step_count, _SCRATCH_LEARNING_RATE)
        class_fitting.train_parser(parser.train(), self._build_sampler(rows), schedule)
        return torch.cat([_label_logits(parser.eval()(batch)) for batch in self._split_images()])

    def run_dinov2_probe(self, rows: np.ndarray) -> Tensor:
        """Fits `adapt`'s logistic regression on the tokens of the teacher's backbone."""
        images, labels = self._build_sampler(rows)(class_fitting.LINEAR_FIT_CROP_COUNT)
        tokens = features.extract_tokens(self._backbone, 255 * images)
        probe = nn.Linear(tokens.shape[1], self._label_count)
        inputs, targets = linear_heads.sample_pixels(tokens, labels)
        linear_heads.fit_logistic_regression(probe, inputs, targets, _PROBE_PENALTY)
        logits = (probe(batch.float().movedim(1, 3)).movedim(3, 1) for batch in self._scored_tokens)
        size = self.images.shape[-1]
        return torch.cat(
            [_label_logits(functional.interpolate(x, size, mode="bilinear")) for x in logits]
        )

    def _split_images(self) -> list[Tensor]:
        return [batch / 255 for batch in self.images.split(INFERENCE_BATCH_SIZE)]

    def _build_sampler(self, rows: np.ndarray) -> class_fitting.BatchSampler:
        labelled = examples.load_class_examples(self.crops, rows)[0]
        return class_fitting.build_sampler(self.source.base, labelled, self.images.shape[-1])

    @cached_property
    def _backbone(self) -> features.NormalizedBackbone:
        settings = self.source.base.settings
        with torch.random.fork_rng(devices=[]):  # so that the first draw is like the others
            backbone = features.NormalizedBackbone(
                settings.backbone, settings.backbone_layers, settings.backbone_size
            )
            if settings.pretrained:
                backbone.download()
        return backbone.eval()

    @cached_property
    def _scored_tokens(self) -> list[Tensor]:
        batches = self.images.split(INFERENCE_BATCH_SIZE)
        return [features.extract_tokens(self._backbone, batch).half() for batch in batches]


def _label_logits(logits: Tensor) -> Tensor:
    return Parts.from_maps(logits.softmax(1)[:, 1:]).labels
