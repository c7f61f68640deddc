"""Backbones follow their timm configuration. No test downloads weights."""

import pytest
import timm
import torch

from faceparts.errors import UserError
from faceparts.migrations.backbones import add_preprocessing
from faceparts.nn.backbones import Backbone
from faceparts.nn.trunks import PretrainedTrunk

IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]


def record_model_input(backbone, images):
    inputs = []
    with backbone.model.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments)):
        backbone(images)
    return inputs[0]


@pytest.mark.parametrize(
    ("name", "layer", "expected_shape"),
    [
        ("resnet18.a1_in1k", 2, (128, 8, 8)),
        ("test_resnet", -1, (96, 2, 2)),
        ("test_efficientnet", -2, (48, 4, 4)),
        ("test_vit", -1, (64, 4, 4)),
        ("deit_tiny_patch16_224", 2, (192, 4, 4)),
        ("swin_tiny_patch4_window7_224", 1, (192, 8, 8)),
    ],
)
@torch.no_grad()
def test_normalization_size_and_layout_follow_the_model(name, layer, expected_shape):
    backbone, images = Backbone(name, [layer], 64).eval(), torch.rand(2, 3, 64, 64)
    config = timm.get_pretrained_cfg(name)
    mean, std = (torch.tensor(values)[:, None, None] for values in (config.mean, config.std))
    torch.testing.assert_close(record_model_input(backbone, images), (images - mean) / std)
    (maps,) = backbone(images)
    assert maps.shape[1:] == expected_shape
    assert backbone.channels == [expected_shape[0]]


@torch.no_grad()
def test_patches_cover_an_image_that_is_not_a_multiple_of_their_size():
    backbone, images = Backbone("vit_tiny_patch16_224", [0], 44).eval(), torch.zeros(2, 3, 44, 44)
    images[1, :, -4:, -4:] = 1
    (maps,) = backbone(images)
    assert (maps[0] - maps[1])[:, -1, -1].abs().max() > 1e-3


@pytest.mark.parametrize(
    ("name", "layers", "input_size", "message"),
    [
        ("resnet19", [1], 64, "not a timm model's name"),
        ("resnet18.no_such_tag", [1], 64, "no_such_tag"),
        ("test_resnet", [5], 64, r"feature maps \[5\]"),
        ("test_resnet", [-6], 64, r"feature maps \[-6\]"),
        ("test_vit", [0], 8, "8 px input"),
    ],
)
def test_unusable_configuration_is_rejected(name, layers, input_size, message):
    with pytest.raises(UserError, match=message):
        Backbone(name, layers, input_size)


@pytest.mark.parametrize(
    ("name", "expected_frozen"),
    [
        ("test_resnet", {"conv1", "bn1"}),
        ("test_vit", {"patch_embed"}),
        ("test_convnext", {"stem_0", "stem_1"}),
    ],
)
def test_trunk_trains_every_layer_after_the_stem(name, expected_frozen):
    trunk = PretrainedTrunk(32, name, 8)
    (trunk(torch.rand(4, 1, 32, 32)) * torch.randn(4, 8)).sum().backward()
    parameters = trunk.backbone.model.named_parameters()
    frozen = {key.removeprefix("model.").split(".")[0] for key, p in parameters if p.grad is None}
    assert frozen == expected_frozen


@torch.no_grad()
def test_format_2_weights_keep_their_preprocessing():
    backbone, images = Backbone("vit_tiny_patch16_224", [0], 44).eval(), torch.rand(2, 3, 44, 44)
    stored = {f"backbone.model.{key}": value for key, value in backbone.model.state_dict().items()}
    owner = torch.nn.ModuleDict({"backbone": backbone})
    owner.load_state_dict(add_preprocessing(stored, "backbone", 44))
    expected = (images - IMAGENET_MEAN) / IMAGENET_STD
    torch.testing.assert_close(record_model_input(backbone, images), expected)
