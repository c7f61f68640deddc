"""A user's class that breaks its contract gets a message that names the cause, before any score."""

import pytest
import torch

import faceparts
from tests import support


class FixedParts(faceparts.PartsModule):
    def __init__(self, options: dict | None = None):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.randn(1, 4, 32, 32))

    def forward(self, images):
        return faceparts.Parts.from_maps(self.logits.softmax(1)[:, 1:].repeat(len(images), 1, 1, 1))

    def loss_terms(self, batch):
        return {"norm": self.logits.square().mean()}


def fit(module, data):
    trainer = support.build_trainer(max_steps=1, limit_val_batches=0)
    trainer.fit(module, data)
    return trainer


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda parts: parts.maps, "must return faceparts.Parts"),
        (lambda parts: faceparts.Parts.from_maps(parts.maps.log()), "at least 0"),
        (lambda parts: faceparts.Parts.from_maps(parts.maps[..., ::2, ::2]), "H = 32"),
        (lambda parts: faceparts.Parts.from_maps(parts.maps, torch.zeros(8, 2, 10)), "xy = 2"),
    ],
)
def test_invalid_parts_are_rejected(corrupt, message):
    module = FixedParts()
    module.register_forward_hook(lambda module, inputs, parts: corrupt(parts))
    with pytest.raises(faceparts.UserError, match=message):
        fit(module, support.build_faces_data())


def test_yaw_column_is_rejected_before_it_can_broadcast():
    class YawColumn(faceparts.MVP):
        def estimate_yaw(self, images):
            return torch.zeros(len(images), 1)

    with pytest.raises(faceparts.UserError, match=r"estimate_yaw .* but is \[16, 1\]"):
        fit(YawColumn(**support.SMALL_MVP), support.build_pairs_data())


def test_invalid_encoder_and_grouping_outputs_are_rejected():
    class FlatPose(faceparts.SubpartEncoder):
        feature_size = 4

        def forward(self, images):
            shapes = (), (6,), (3,), (4,)
            return faceparts.Subparts(*(torch.rand(len(images), 12, *shape) for shape in shapes))

    class Indices(faceparts.PartGrouping):
        def compute_pseudo_labels(self, subparts, bank):
            return subparts.presence.long()

    with pytest.raises(faceparts.UserError, match=r"pose .* but is \[2, 12, 6\]"):
        faceparts.HPCapsule(**support.SMALL_CAPSULES, encoder=FlatPose)
    with pytest.raises(faceparts.UserError, match=r"pseudo-labels .* but is \[2, 12\]"):
        faceparts.HPCapsule(**support.SMALL_CAPSULES, grouping=Indices)


def test_setting_that_cannot_be_stored_must_be_passed_again():
    module = FixedParts(options={"gain": 3})
    fit(module, support.build_faces_data()).save_checkpoint("saved.ckpt")
    with pytest.raises(faceparts.UserError, match="`options`"):
        FixedParts.load_from_checkpoint("saved.ckpt")
    loaded = FixedParts.load_from_checkpoint("saved.ckpt", options={"gain": 3})
    assert torch.equal(loaded.logits, module.logits)
