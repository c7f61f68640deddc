"""A user's encoder, named by its class or by its import path."""

import pytest
import torch
from torch import nn

import faceparts
from faceparts.methods.mvp.network import IdentityEncoder
from faceparts.training import checkpoints
from tests import support


class LinearEncoder(IdentityEncoder):
    def __init__(self, image_size, identity_units):
        super().__init__()
        self.linear = nn.Linear(image_size**2, identity_units)

    def forward(self, images):
        h1 = self.linear(images.flatten(1))
        return h1, h1.tanh()


ENCODER_PATH = f"{__name__}.LinearEncoder"


def test_encoder_trains_from_the_command_line_and_loads_only_when_named():
    options = [
        *support.build_tiny_arguments("mvp"),
        f"--model.encoder={ENCODER_PATH}",
        "--model.turned_pairs=0",
    ]
    support.run_command("fit", *options, "--run_dir=run")
    path = checkpoints.locate_checkpoint("run")
    checkpoint, images = checkpoints.read_checkpoint(path), torch.rand(2, 1, 16, 16)
    (optimizer_state,) = checkpoint["optimizer_states"]
    assert optimizer_state["state"][0]["exp_avg"].shape == (24, 256)
    assert optimizer_state["state"][0]["exp_avg"].any()

    weight, bias = (
        checkpoint["state_dict"][f"network.encoder.linear.{n}"] for n in ("weight", "bias")
    )
    expected = (images.flatten(1) @ weight.T + bias).tanh()
    for encoder in (LinearEncoder, ENCODER_PATH):
        network = checkpoints.load_network(checkpoint, encoder=encoder)
        torch.testing.assert_close(network.extract_features(images)["h2"], expected)
        module = faceparts.MVP.load_from_checkpoint(path, encoder=encoder)
        torch.testing.assert_close(module(images), expected)
    with pytest.raises(faceparts.UserError, match=ENCODER_PATH):
        checkpoints.load_network(checkpoint)
    with pytest.raises(faceparts.UserError, match=ENCODER_PATH):
        faceparts.MVP.load_from_checkpoint(path)


def test_encoder_with_the_wrong_output_is_rejected():
    class SingleOutputEncoder(LinearEncoder):
        def forward(self, images):
            return super().forward(images)[1]

    with pytest.raises(faceparts.UserError, match=r"h1 and h2.*returned \[\[2, 24\]\]"):
        faceparts.MVP(**support.SMALL_MVP, encoder=SingleOutputEncoder)


def test_encoder_must_subclass_the_base_class():
    with pytest.raises(faceparts.UserError, match="IdentityEncoder"):
        faceparts.MVP(encoder=nn.Flatten)
