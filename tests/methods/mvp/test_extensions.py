"""Our additions to MVP: paired batches, the matching loss, colour and the warp decoder."""

import numpy as np
import pytest
import torch

import faceparts
from faceparts.methods.mvp.extensions.losses import compute_matching_loss
from faceparts.methods.mvp.extensions.warp_decoder import WarpDecoder
from faceparts.nn.filters import standardise
from tests import support


@pytest.mark.parametrize("batch_size", [16, 7])
def test_in_twos_gives_each_person_in_two_views(batch_size):
    data = support.build_pairs_data(in_twos=True, batch_size=batch_size)
    for batch in data.train_dataloader():
        person, yaw = (batch[key][: batch_size // 2 * 2].view(-1, 2).T for key in ("person", "yaw"))
        assert torch.equal(*person)
        assert (yaw[0].abs() != yaw[1].abs()).all()


def test_matching_is_a_softmax_over_the_other_views():
    torch.manual_seed(0)
    features, person = torch.randn(7, 5), torch.tensor([0, 1, 2, 0, 1, 2, 3])
    yaw = torch.tensor([0.0, 0, 0, 90, -90, 90, 0])
    normalized = torch.nn.functional.normalize(features)
    frontals, profiles, labels = normalized[[0, 1, 2, 6]], normalized[3:6], torch.arange(3)
    logit_sets = [10 * frontals[:3] @ profiles.T, 10 * profiles @ frontals.T]
    expected = sum(torch.nn.functional.cross_entropy(logits, labels) for logits in logit_sets) / 2
    torch.testing.assert_close(compute_matching_loss(features, person, yaw), expected)
    assert compute_matching_loss(features, torch.arange(7), yaw) == 0


def test_warp_decoder_synthesizes_a_held_out_view():
    torch.manual_seed(0)
    data = support.build_pairs_data(held_out_yaws=[15, 45], batch_size=8, steps_per_epoch=120)
    decoder = WarpDecoder()
    optimizer = torch.optim.Adam(decoder.parameters(), 0.002)
    for batch in map(data.as_floats, data.train_dataloader()):
        optimizer.zero_grad()
        decoder.compute_loss(
            *(batch[k] for k in ("source", "source_yaw", "target", "target_yaw"))
        ).backward()
        optimizer.step()
    loader = data.test_dataloader()[1]
    faces = data.as_floats(loader.fetch(loader.rows))
    frontal, truth = (faces["image"][faces["neutral"] & (faces["yaw"] == yaw)] for yaw in (0, 15))

    def synthesize_view(yaw):
        return decoder.eval()(frontal, torch.zeros(len(frontal)), torch.full((len(frontal),), yaw))

    def compute_error(images):
        return (
            (standardise(images[..., 3:-3, 3:-3]) - standardise(truth[..., 3:-3, 3:-3]))
            .square()
            .mean()
        )

    assert compute_error(synthesize_view(15.0)) < 0.85 * min(
        compute_error(synthesize_view(0.0)), compute_error(synthesize_view(30.0))
    )
    assert (synthesize_view(0.0) - frontal).abs().mean() < 0.01


def test_mean_codes_of_untrained_views_are_interpolated():
    network = faceparts.MVP(**support.SMALL_MVP).network
    network.trained_views.set_yaws([0, 30])
    yaws = torch.tensor([0.0, 10, 30, 80])
    at_0, at_10, at_30, at_80 = network.code_sampler.interpolate_mean(yaws, network.trained_views)
    torch.testing.assert_close(at_10, (2 * at_0 + at_30) / 3)
    torch.testing.assert_close(at_80, at_30)


@pytest.mark.parametrize(("dense_input", "is_invariant"), [("root", False), ("contrast", True)])
def test_only_local_contrast_is_invariant_to_brightness(dense_input, is_invariant):
    encoder = faceparts.MVP(encoder="dense", dense_input=dense_input).network.encoder.eval()
    images = 0.5 * torch.rand(2, 1, 32, 32)
    dark, light = (encoder(batch)[1] for batch in (images, images + 0.3))
    assert torch.allclose(dark, light, atol=1e-3) == is_invariant


def test_a_colour_model_embeds_synthesizes_and_predicts_in_colour(trained):
    photo, run = support.render_portrait(1).image, trained("mvp-photos")
    model = faceparts.load(run)
    assert not torch.allclose(model.embed(photo), model.embed(photo.convert("L")), atol=1e-3)
    views = model.synthesize(photo, [-30, 30])
    assert views.shape == (2, 3, 16, 16)
    assert not torch.allclose(views[:, 0], views[:, 2], atol=0.01)
    photo.save("me.png")
    support.run_command("predict", "me.png", "--out=out", "--run_dir", run)
    (row,) = support.read_csv("out/predictions.csv")
    assert support.Image.open(f"out/{row['views']}").mode == "RGB"


def test_greyscale_model_rejects_colour_data():
    with pytest.raises(faceparts.UserError, match="colour"):
        support.build_trainer().fit(
            faceparts.MVP(**support.SMALL_MVP), support.build_pairs_data(colour=True)
        )


def test_a_held_out_view_takes_the_measured_yaws_near_it(tmp_path):
    support.write_noise_dataset(tmp_path)
    rows = (f"{n}.png,{n // 9},{15 * (n % 9) - 61.3}" for n in range(90))
    (tmp_path / "labels.csv").write_text("\n".join(["file,identity,yaw", *rows]))
    data_settings = {"dataset": "folder", "root": str(tmp_path), "crop": "none", "people": None}
    yaws = support.build_pairs_data(held_out_yaws=[45], **data_settings).get_training_yaws()
    assert {round(abs(yaw) / 15) * 15 for yaw in yaws} == {0, 15, 30, 60}
    with pytest.raises(faceparts.UserError, match="has 20, but no image"):
        support.build_pairs_data(held_out_yaws=[45, 20], **data_settings).train_dataloader()


def test_yaws_may_be_a_reversed_array():
    model, face = faceparts.load("shipped-mvp"), support.render_portrait().image
    views = model.synthesize(face, np.array([-30.0, 30])[::-1], crop="none")
    assert torch.equal(views, model.synthesize(face, [30, -30], crop="none"))


def test_the_gallery_does_not_depend_on_the_order_of_the_table(tmp_path):
    support.write_noise_dataset(tmp_path)
    rows, galleries = [f"{n}.png,{n // 9},{30 * (n % 3)}" for n in range(90)], []
    for order in (rows, rows[::-1]):
        (tmp_path / "labels.csv").write_text("\n".join(["file,identity,yaw", *order]))
        data = support.build_pairs_data(
            dataset="folder", root=str(tmp_path), crop="none", people=None
        )
        (batch,) = data.test_dataloader()[1]
        galleries.append({data.crops.records[row].file for row in batch["row"][batch["gallery"]]})
    assert len(galleries[0]) == 2
    assert galleries[0] == galleries[1]
