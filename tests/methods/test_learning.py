"""Each trained method beats its control, on a small set of people whom it never saw."""

import lightning
import pytest
import torch
from torch.utils.data import DataLoader

import faceparts
from faceparts.geometry import get_view_index
from faceparts.methods.baselines.parts import Factors, Scops
from faceparts.methods.baselines.views import ConvNet
from faceparts.methods.image_likelihood import prepare_target
from faceparts.nn import affine
from faceparts.nn.filters import compute_pixel_centres
from tests.support import build_trainer

NO_DOWNLOAD = {"image_size": 32, "pretrained": False, "backbone": "test_resnet"}


@pytest.fixture(autouse=True)
def seed_generators(monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    lightning.seed_everything(0, verbose=False)


def build_pairs():
    small = {"people": 40, "image_size": 16, "batch_size": 64, "probe_images": 2000}
    return faceparts.PairsDataModule(**small, steps_per_epoch=250)


def fit_and_test(module, data):
    plain_trainer = build_trainer(max_epochs=1)
    plain_trainer.fit(module, data)
    return plain_trainer.test(module, data, verbose=False)[0]


def test_mvp_beats_its_controls():
    metrics = fit_and_test(
        faceparts.MVP(image_size=16, identity_units=128, reconstruction_units=96), build_pairs()
    )
    assert metrics["test/rank1_mean"] > metrics["control/pixels_lda/rank1_mean"]
    assert metrics["test/yaw_mae"] < 0.25 * metrics["control/constant_yaw/yaw_mae"]
    profile = "synthesis_error_by_yaw/60"
    assert metrics[f"test/{profile}"] < metrics[f"control/input_image/{profile}"]


@pytest.mark.parametrize("objective", ["identity", "frontal"])
def test_cnn_and_fip_beat_pixels(objective):
    metrics = fit_and_test(ConvNet(image_size=16, objective=objective), build_pairs())
    assert metrics["test/rank1_mean"] > metrics["control/pixels_lda/rank1_mean"]


def test_mtl_draws_a_person_better_than_each_views_mean_face():
    """With so few people its features are no better than pixels, so we judge what it trains for."""
    module, data = ConvNet(image_size=16, objective="every_view"), build_pairs()
    build_trainer(max_epochs=1).fit(module, data)
    batch = data.as_floats(next(iter(data.val_dataloader())))
    yaw, target = batch["target_yaw"], prepare_target(batch["target"], 16)
    mean_views = module.image_likelihood.mean[get_view_index(yaw)]
    control = (
        module.image_likelihood.compute_nll(mean_views[:, None], target, yaw).mean()
        / target.shape[1]
    )
    assert module.eval().loss_terms(batch)["image"] < 0.95 * control


def build_disc_loader(count, seed):
    """Five coloured discs at random offsets. A backbone with random weights can tell colours apart."""
    corners = torch.tensor([[-0.5, -0.5], [0.5, -0.5], [0, 0], [-0.5, 0.5], [0.5, 0.5]])
    centres = corners + 0.4 * (torch.rand(count, 5, 2, generator=torch.manual_seed(seed)) - 0.5)
    inside = (torch.cdist(centres, compute_pixel_centres(32)) < 0.25).float().view(count, 5, 32, 32)
    colours = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1]])
    images, masks = torch.einsum("bmhw,mc->bchw", inside, colours).clamp(max=1), inside.amax(1)
    columns = zip(images, masks, 16 * centres + 15.5, strict=True)
    items = [{"image": i, "foreground": m, "landmarks_5": p} for i, m, p in columns]
    return DataLoader(items, 12)


@pytest.mark.parametrize(
    ("build_module", "epoch_count"),
    [
        (lambda: Factors(**NO_DOWNLOAD, layers=[0], input_size=64, factorisation="nmf"), 1),
        (lambda: Factors(**NO_DOWNLOAD, layers=[0], input_size=64, factorisation="kmeans"), 1),
        (lambda: Scops(**NO_DOWNLOAD), 16),
    ],
    ids=["dff", "kmeans", "scops"],
)
def test_part_baselines_beat_the_mean_shape(build_module, epoch_count):
    module, plain_trainer = build_module(), build_trainer(max_epochs=epoch_count)
    plain_trainer.fit(module, build_disc_loader(60, 0))
    metrics = plain_trainer.test(
        module, [build_disc_loader(96, 1), build_disc_loader(48, 2)], verbose=False
    )[0]
    assert metrics["test/nme_l_5"] < 0.6 * metrics["control/mean_shape/nme_l_5"]


def build_spot_loader(count, seed):
    """The discs, small and on a plain face."""
    for item in (loader := build_disc_loader(count, seed)).dataset:
        centres = affine.from_pixels(item["landmarks_5"], 32) * 0.7
        inside = (torch.cdist(centres, compute_pixel_centres(32)) < 0.16).float().view(5, 32, 32)
        item["image"] = 0.7 - 0.6 * inside.amax(0).expand(3, -1, -1)
        item["foreground"] = torch.ones(32, 32)
    return loader


@pytest.mark.parametrize(
    "factorisation", ["nmf", "kmeans", "position", None], ids=["dff", "kmeans", "position", "scops"]
)
def test_with_our_grouping_a_baselines_last_part_is_the_plain_skin(factorisation):
    settings = NO_DOWNLOAD | {"detailed_share": 0.3}
    module = (
        Factors(**settings, layers=[0], input_size=64, factorisation=factorisation)
        if factorisation
        else Scops(**settings)
    )
    build_trainer(max_epochs=1 if factorisation else 10).fit(module, build_spot_loader(60, 0))
    images = next(iter(build_spot_loader(12, 1)))["image"]
    last, spots = module.eval()(images).labels == 5, images[:, 0] < 0.5
    assert last[~spots].float().mean() > last[spots].float().mean() + 0.3
