import pytest
import torch

import faceparts
from faceparts.methods.hpcapsule.network import CapsuleNetwork
from faceparts.nn import precision
from faceparts.training.checkpoints import SHIPPED
from tests import support


@pytest.fixture
def module():
    return faceparts.HPCapsule.load_from_checkpoint(SHIPPED)


@pytest.fixture(scope="module")
def images():
    model = faceparts.load()
    crops = model.crop([support.render_portrait(n).image for n in range(2)], "none")
    return model.network.downsample_images(crops)


def test_subparts_lie_in_their_parts(module, images):
    parts, hierarchy = module.network(images)
    subpart_count = module.settings.subparts
    assert hierarchy.presence.shape == (2, subpart_count)
    torch.testing.assert_close(hierarchy.relations.sum(-1), torch.ones(2, subpart_count))
    weights = hierarchy.relations * (hierarchy.presence * module.network.subpart_weights)[..., None]
    centres = (weights.mT @ hierarchy.positions / weights.sum(1)[..., None])[:, :-1]
    assert (centres - parts.centroids[:, :-1]).norm(dim=-1).mean() < 0.06 * images.shape[-1]


def test_paper_recipe_predicts_with_the_paper_network_alone(trained):
    extended, images = faceparts.load(trained("paper/hpcapsule")).network, torch.rand(2, 3, 32, 32)
    paper = CapsuleNetwork(extended.encoder, extended.decoder, extended.parser, extended.grouping)
    paper.parser_trained.fill_(True)
    assert not any("extensions" in type(layer).__module__ for layer in paper.modules())
    assert torch.equal(paper(images)[0].maps, extended.segment(images).maps)


def test_gradient_of_maps_matches_finite_difference(module, images):
    def compute_loss(pixels):
        return module.double()(pixels).maps[:, 0].square().mean()

    images = images.double()
    (gradient,) = torch.autograd.grad(compute_loss(images.requires_grad_()), images)
    step = 1e-6 * gradient / gradient.norm()
    difference = (compute_loss(images + step) - compute_loss(images - step)).item() / 2
    assert difference == pytest.approx((gradient * step).sum().item(), rel=1e-3)


def test_module_can_be_exported_and_traced(module, images):
    module.requires_grad_(False)
    exported = torch.export.export(module, (images,)).module()
    with pytest.warns(torch.jit.TracerWarning):
        traced = torch.jit.trace(lambda pixels: module(pixels).maps, images)
    mirrored = images.flip(-1)
    for maps in (exported(mirrored).maps, traced(mirrored)):
        torch.testing.assert_close(maps, module(mirrored).maps, rtol=0, atol=1e-3)


def test_bf16_covers_only_the_trunk_and_only_in_training(monkeypatch):
    monkeypatch.setattr(precision, "has_fast_bf16", lambda device: True)
    encoder, dtypes = faceparts.HPCapsule(image_size=32, subparts=6).network.encoder, []
    encoder.trunk.register_forward_hook(lambda module, inputs, output: dtypes.append(output.dtype))
    assert encoder(torch.rand(2, 3, 32, 32)).pose.dtype == torch.float32
    encoder.eval()(torch.rand(2, 3, 32, 32))
    assert dtypes == [torch.bfloat16, torch.float32]
