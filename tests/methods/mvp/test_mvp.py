"""The paper's model: Fig. 2, Eq. 5 to 7, and Sec. 2.2 and 2.3."""

import pytest
import torch

import faceparts
from faceparts.data.pairs import PairsDataModule
from faceparts.io.configs import read_recipe
from faceparts.methods.mvp.sampling import compute_best_code_loss, compute_weighted_loss
from faceparts.nn import filters, precision
from tests import support

PAPER_SETTINGS = read_recipe("paper/mvp")["model"]


def build_small_network(**settings):
    sizes = {"image_size": 16, "identity_units": 12, "reconstruction_units": 14}
    return faceparts.MVP(**PAPER_SETTINGS | sizes | settings).network


def test_paper_recipe_has_the_layers_of_figure_2():
    layers = faceparts.MVP(**PAPER_SETTINGS).modules()
    shapes = [tuple(layer.weight.shape) for layer in layers if isinstance(layer, torch.nn.Linear)]
    assert shapes == [
        (512, 1024),  # U0
        (512, 512),  # U1
        (512, 512),  # U2
        (512, 10),  # V2
        (10, 10),  # W2
        (1024, 512),  # U3
        (1024, 10),  # V3
        (1024, 1024),  # U4
        (13, 1024),  # U5
        (13, 10),  # W5
    ]


@pytest.mark.parametrize("view", ["discrete", "continuous"])
@pytest.mark.parametrize("compute_loss", [compute_best_code_loss, compute_weighted_loss])
def test_best_codes_and_gradient_match_a_reference_loop(view, compute_loss):
    torch.manual_seed(0)
    network = build_small_network(view=view).eval()
    network.image_likelihood.variance.fill_(2**2 - 0.02)
    torch.nn.init.normal_(network.decoder.image_to_view.weight)
    images, target = torch.rand(4, 1, 16, 16), torch.randn(4, 256)
    yaw, codes = torch.tensor([-45.0, 0, 15, 90]), torch.rand(4, 6, 10)

    expected_loss, expected_codes = 0, []
    for index in range(4):
        nlls = []
        for code in codes[index]:
            output = network(images[index, None], code[None, None])
            if view == "discrete":
                view_nll = -output.view[0, 0].log_softmax(0)[int(yaw[index] / 15) + 6]
            else:
                view_nll = (45 * output.view[0, 0, 0] - yaw[index]) ** 2 / (2 * 10**2)
            nlls.append((output.image[0, 0] - target[index]).square().sum() / (2 * 2**2) + view_nll)
        nlls = torch.stack(nlls)
        expected_codes.append(codes[index, nlls.argmin()])
        if compute_loss is compute_best_code_loss:
            expected_loss += nlls.min() / 4
        else:
            expected_loss += (-nlls).softmax(0).detach() @ nlls / 4

    sampled = compute_loss(network, network.encode(images).h2, codes, target, yaw)
    assert torch.equal(sampled.best_codes, torch.stack(expected_codes))
    gradients, expected_gradients = (
        torch.autograd.grad(loss, list(network.parameters()))
        for loss in (sampled.image_nll + sampled.view_nll, expected_loss)
    )
    torch.testing.assert_close(gradients, expected_gradients, rtol=1e-3, atol=1e-4)


def test_every_parameter_has_a_gradient_in_bf16(monkeypatch):
    monkeypatch.setattr(precision, "has_fast_bf16", lambda device: True)
    network, images = build_small_network(), torch.rand(4, 1, 16, 16)
    codes, target, yaw = torch.rand(4, 3, 10), torch.randn(4, 256), torch.zeros(4)
    with precision.autocast_if_training(network, images):
        sampled = compute_best_code_loss(network, network.encode(images).h2, codes, target, yaw)
    (sampled.image_nll + sampled.view_nll).backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


@pytest.mark.parametrize("view", ["discrete", "continuous"])
@torch.no_grad()
def test_search_matches_decoding_every_candidate(view):
    torch.manual_seed(0)
    network, images = build_small_network(view=view).eval(), torch.rand(3, 1, 16, 16)
    torch.nn.init.normal_(network.decoder.image_to_view.weight)
    network.trained_views.set_yaws([-30, 0, 15])
    views, _ = network.synthesize_all_views(images)
    with torch.enable_grad():  # which selects torch's default matrix product
        candidates = network(images, network.code_sampler.fixed_codes[None])
    for index, yaw in enumerate(network.views[:, None].expand(-1, 3)):
        nll = network.view_likelihood.compute_nll(candidates.view, yaw, network.trained_views)
        expected = (0.55 + 0.11 * candidates.image[range(3), nll.argmin(1)]).view(images.shape)
        torch.testing.assert_close(views[:, index], expected)
        torch.testing.assert_close(network.synthesize(images, yaw), expected)


@pytest.mark.parametrize(
    "settings", [{}, {"yaw_weight": 1}, {"yaw_weight": 1, "turned_pairs": 1}, {"turned_pairs": 1}]
)
@torch.no_grad()
def test_embed_and_synthesize_runs_the_encoder_once(settings):
    network, images = build_small_network(**settings).eval(), torch.rand(2, 1, 16, 16)
    network.trained_views.set_yaws([0, 30])
    calls = []
    with network.encoder.register_forward_hook(lambda *_: calls.append(1)):
        embeddings, views, yaw = network.embed_and_synthesize(images)
    assert len(calls) == 1
    torch.testing.assert_close(embeddings, network.extract_features(images)["h2"])
    torch.testing.assert_close(views[:, 1], network.synthesize(images, torch.full((2,), 30.0)))
    torch.testing.assert_close(yaw, network.estimate_yaw(images))


@pytest.mark.parametrize("config", ["mvp", "paper/mvp"])
def test_trained_model_synthesizes_the_target_yaw_independently_of_the_batch(config):
    options = [
        "--model.identity_units=64",
        "--model.reconstruction_units=96",
        "--model.learning_rate=0.004",
        "--data.batch_size=32",
        "--data.steps_per_epoch=200",
    ]
    support.run_command("fit", *support.build_tiny_arguments(config), *options, "--run_dir=run")
    model, reloaded_model = faceparts.load("run"), faceparts.load("run")
    data = PairsDataModule(people=10, image_size=16)
    loader = data.test_dataloader()[1]
    faces = data.as_floats(loader.fetch(loader.rows))
    frontal, left, right = (
        faces["image"][faces["neutral"] & (faces["yaw"] == yaw)] for yaw in (0, -45, 45)
    )

    def compute_error(views, target):
        return (
            (filters.normalise_local_contrast(views) - filters.normalise_local_contrast(target))
            .square()
            .mean()
        )

    for yaw, expected, opposite in ((-45, left, right), (45, right, left)):
        views = model.synthesize(frontal, yaw)
        assert compute_error(views, expected) < 0.8 * compute_error(views, opposite)
        assert (model.estimate_yaw(expected) * yaw).mean() > 45 * 20
        single_view = model.synthesize(frontal[2:3], yaw)[0]
        torch.testing.assert_close(single_view, views[2], rtol=0, atol=1e-4)
        assert torch.equal(reloaded_model.synthesize(frontal, yaw), views)
    single_embedding = model.embed(frontal[1])
    torch.testing.assert_close(single_embedding, model.embed(frontal)[1:2], rtol=0, atol=1e-4)
