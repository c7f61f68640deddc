"""The shipped MVP weights, and the command that trains them."""

import pytest
import torch
from PIL import Image
from skimage import data as bundled

import faceparts
from faceparts.data.readers import london
from faceparts.data.rendered import portraits
from faceparts.io import checkpoints
from faceparts.nn.filters import compute_pixel_centres, standardise
from tests import support
from tools.train_frontalizer import add_frontalizer
from tools.train_mvp import train_weights
from tools.train_warp_decoder import MIRROR_INDICES, compute_landmark_loss


@pytest.fixture(scope="module")
def model():
    return faceparts.load("shipped-mvp")


def test_synthesis_reaches_the_target_yaw_and_preserves_identity(model):
    photos = [
        Image.fromarray(bundled.astronaut()),
        *(support.render_portrait(n).image for n in range(7)),
    ]
    crops = model.crop(photos)
    assert abs(float(model.estimate_yaw(crops[:1]))) < 6
    for yaw in (-30, 30):
        views = model.synthesize(crops, yaw)
        assert (model.estimate_yaw(views) - yaw).abs().median() < 10
        nearest = (model.embed(views) @ torch.nn.functional.normalize(model.embed(crops)).T).argmax(
            1
        )
        assert (nearest == torch.arange(8)).sum() >= 7


def test_synthesis_of_unseen_people_beats_copying_the_input(model):
    def render_view(person, yaw):
        return portraits._render_portrait(True, 2000 + person, 0, 48, yaw=yaw).image

    frontal, truth = (model.crop([render_view(n, yaw) for n in range(6)]) for yaw in (0, 25))
    synthesis_error, input_error = (
        (standardise(x) - standardise(truth))[..., 20:-20, 20:-20].abs().mean()
        for x in (model.synthesize(frontal, 25), frontal)
    )
    assert synthesis_error < 0.7 * input_error


def test_predict_and_the_photo_recipe_use_the_shipped_warp_decoder(model, trained):
    support.render_portrait(1).image.save("me.png")
    support.run_command("predict", "me.png", "--out=out", "--ckpt_path=shipped-mvp")
    (row,) = support.read_csv("out/predictions.csv")
    assert Image.open(f"out/{row['views']}").width > 10 * 96
    synthesizer = faceparts.load(trained("mvp-photos")).network.synthesizer
    torch.testing.assert_close(synthesizer.state_dict(), model.network.synthesizer.state_dict())


def test_landmark_loss_is_zero_only_for_the_true_motion():
    torch.manual_seed(0)
    landmarks = torch.rand(1, 68, 2) - 0.5
    landmarks = (landmarks + landmarks[:, MIRROR_INDICES] * torch.tensor([-1, 1])) / 2  # symmetric
    grid, yaw = compute_pixel_centres(16).view(1, 16, 16, 2).repeat(2, 1, 1, 1), torch.zeros(1)
    assert compute_landmark_loss(grid, landmarks, landmarks, yaw) < 1e-5
    shifted = landmarks + torch.tensor([0, 0.1])
    assert compute_landmark_loss(grid, shifted, landmarks, yaw) == pytest.approx(0.1, abs=1e-4)


def test_training_mixes_three_data_sets_and_stores_no_path(tmp_path):
    for split in ("train", "val"):
        (tmp_path / "fair" / split).mkdir(parents=True)
        for n in range(5):
            support.render_portrait(n + 5 * (split == "val")).image.save(
                tmp_path / f"fair/{split}/{n}.jpg"
            )
        rows = "".join(f"{split}/{n}.jpg,any\n" for n in range(5))
        (tmp_path / f"fair/fairface_label_{split}.csv").write_text(f"file,race\n{rows}")
    for expression in ("neutral", "smiling"):
        for view in london._VIEWS:
            (directory := tmp_path / f"london/{expression}_{view}").mkdir(parents=True)
            for n in range(3 * (expression == "neutral")):
                support.render_portrait(20 + n).image.save(directory / f"00{n}_01.jpg")
    data_settings = {"people": 5, "image_size": 16, "batch_size": 4, "steps_per_epoch": 2}
    out = tmp_path / "mvp.ckpt"
    train_weights(tmp_path / "fair", tmp_path / "london", out, 4, 2, data=data_settings, epochs=2)
    sets = checkpoints.read_checkpoint(out)[checkpoints.KEY]["trained_on"]
    assert [(s["dataset"], s["root"]) for s in sets] == [
        (name, None) for name in ("rendered", "london", "fairface")
    ]
    add_frontalizer(tmp_path / "fair", tmp_path / "london", out, 4, 3, 2, 2)
    sets = checkpoints.read_checkpoint(out)[checkpoints.KEY]["trained_on"]
    assert {s["root"] for s in sets} == {None}
    exported = faceparts.load(out)
    frontalizer = exported.network.synthesizer.frontalizer
    assert frontalizer.generator.to_maps.weight.any()
    assert frontalizer(torch.rand(1, 3, 16, 16), torch.ones(1)).isfinite().all()
    assert exported.network.synthesizer.warp_decoder.background_bias == -1e4
    assert exported.synthesize(support.render_portrait(1).image, 30).shape == (1, 3, 16, 16)
