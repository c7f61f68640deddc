"""The frontalizer of the shipped weights, on rendered people that it never saw."""

import pytest
import torch

import faceparts
from faceparts.data.rendered import portraits
from faceparts.evaluation.frontalization import crop_centre
from faceparts.methods.mvp.extensions.half_face import mirror_half_faces


@pytest.fixture(scope="module")
def model():
    return faceparts.load("shipped-mvp")


def render_crops(model, yaw):
    photos = [portraits._render_portrait(True, 2000 + n, 0, 48, yaw=yaw).image for n in range(6)]
    return model.crop(photos)


@pytest.mark.parametrize("yaw", [-85, 85])
def test_frontal_view_of_a_profile_beats_the_mean_face(model, yaw):
    profiles, expected = render_crops(model, yaw), render_crops(model, 0)
    error, mean_face_error = (
        crop_centre(images - expected).abs().mean()
        for images in (model.synthesize(profiles, 0), (expected.sum(0) - expected) / 5)
    )
    assert error < mean_face_error


def test_each_view_comes_from_the_frontal_view_or_the_input_or_its_mirror_image(model):
    synthesizer, images = model.network.synthesizer, render_crops(model, 60)[:2]
    yaw, target_yaws = torch.tensor([60.0, 10]), torch.tensor([[0.0, 45, -60]] * 2)
    views = synthesizer.warp_to_views(images, yaw, target_yaws)
    direct = torch.stack([synthesizer.warp_decoder(images, yaw, x) for x in target_yaws.T], 1)
    expected = [synthesizer.frontalizer(images, yaw)[0], direct[0, 1], images[0].flip(-1)]
    assert (views[0] - torch.stack(expected)).abs().mean((1, 2, 3)).max() < 0.005
    torch.testing.assert_close(views[1], direct[1])


def test_warp_by_the_template_is_the_identity(model):
    warp = model.network.synthesizer.frontalizer.warp
    images = mirror_half_faces(torch.rand(1, 3, 16, 8))
    torch.testing.assert_close(warp(images, warp.template[None], 16), images[..., :8])


@pytest.mark.parametrize("shape", [(2, 1, 16, 16), (2, 3, 128, 128)])
def test_black_images_of_any_shape_give_finite_views(model, shape):
    views = model.network.synthesizer.frontalizer(torch.zeros(shape), torch.tensor([-90.0, 90]))
    assert views.shape == shape
    assert views.isfinite().all()


def test_frontalizer_needs_the_shipped_warp_decoder():
    with pytest.raises(faceparts.UserError, match="shipped_frontalizer needs"):
        faceparts.MVP(shipped_frontalizer=True)
