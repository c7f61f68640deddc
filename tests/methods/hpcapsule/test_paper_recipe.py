import math

import pytest
import torch

import faceparts
from faceparts.methods.hpcapsule.extensions.signed import compute_signed_reconstruction
from faceparts.methods.hpcapsule.objective import EncodedBatch, Target
from faceparts.reproduce import specs
from tests.support import SMALL_CAPSULES, build_faces_data, build_trainer

CHANGES_BY_NAME = {
    "No VAF": {"model.vaf": "none"},
    "VAF": {},
    "VAF and TPM": {},
    "VAF as printed": {"model.vaf": "printed"},
    "images from -1 to 1": {"model.signed": True},
    "no TPM": {"model.relations": "kmeans"},
    "TPM": {},
}


def test_each_row_of_table_1_changes_only_what_its_name_says():
    spec = specs.load_spec("table1")
    assert not spec.set
    for row in spec.rows:
        changes = [] if row.control else [CHANGES_BY_NAME[name] for name in row.name.split(", ")]
        assert row.config == "paper/hpcapsule"
        assert row.set == {key: value for change in changes for key, value in change.items()}


def test_scae_capsules_share_no_parameters_after_the_trunk():
    encoder = faceparts.HPCapsule(**SMALL_CAPSULES, encoder="scae").network.encoder
    encoder(torch.rand(2, 3, 32, 32)).pose[:, 0].sum().backward()
    for parameter in (encoder.readout, encoder.attention.weight):
        assert parameter.grad.flatten(1).any(1).tolist() == [True] + 11 * [False]


def test_hidden_texel_explains_the_black_around_a_signed_face():
    settings = {"encoder": "scae", "vaf": "printed", "signed": True}
    network = faceparts.HPCapsule(**SMALL_CAPSULES, **settings).network
    network.bank.visibility_logits.data.fill_(-1)
    subparts = network.encoder(torch.rand(1, 3, 32, 32))
    subparts = subparts._replace(colour=torch.ones_like(subparts.colour))

    def compute_loss(pixel_value, foreground):
        pixels, foreground = (
            torch.full((1, 3, 32, 32), pixel_value),
            torch.full((1, 32, 32), foreground),
        )
        encoded, target = EncodedBatch(pixels, foreground, subparts), Target(pixels, foreground)
        return compute_signed_reconstruction(network.decoder, encoded, target, 0.05).item()

    peak_log_density = -1.5 * math.log(2 * math.pi * 0.1**2)
    assert compute_loss(0.0, foreground=0.0) == pytest.approx(-peak_log_density, abs=0.01)
    assert compute_loss(0.5, foreground=1.0) > 0


@pytest.mark.parametrize("signed", [False, True])
def test_plain_pixels_train_and_reload(signed):
    module = faceparts.HPCapsule(
        **SMALL_CAPSULES, encoder="scae", grouping="position", pixels="plain", signed=signed
    )
    plain_trainer, images = build_trainer(max_epochs=1), torch.rand(2, 3, 32, 32)
    plain_trainer.fit(module, build_faces_data())
    plain_trainer.save_checkpoint("scae.ckpt")
    loaded = faceparts.HPCapsule.load_from_checkpoint("scae.ckpt")
    torch.testing.assert_close(loaded(images).maps, module.eval()(images).maps)
