"""Inference frames photos in the way that the checkpoint's training did."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import faceparts as package
from faceparts.training.checkpoints import SHIPPED
from tests.support import composite_faces, read_csv, render_portrait, run_command, write_video


@pytest.fixture
def photo():
    image = composite_faces((300, 200), (1, 160, (70, 20)))
    image.save("a.png")
    return image


def load_with_data_settings(**settings):
    """Loads the shipped weights from model.ckpt, as if they had been trained with `settings`."""
    checkpoint = torch.load(SHIPPED)
    checkpoint["faceparts"]["data"] |= settings
    torch.save(checkpoint, "model.ckpt")
    return package.load("model.ckpt")


def read_boxes(directory):
    rows = read_csv(f"{directory}/predictions.csv")
    return [tuple(float(row[f"box_{name}"]) for name in "xywh") for row in rows]


def test_training_on_whole_images_makes_whole_images_the_default(model, photo):
    trained = load_with_data_settings(dataset="folder", crop="none")
    assert torch.equal(trained.crop(photo), model.crop(photo, "none"))
    assert trained.find(photo)[0].box == (0, 0, 300, 200)
    assert trained.find(photo, crop="detect")[0].box == model.find(photo)[0].box
    write_video("b.mp4", [photo] * 2)
    run_command("export", "--ckpt_path=model.ckpt", "--out=exported.ckpt")
    run_command("predict", "a.png", "b.mp4", "--ckpt_path=exported.ckpt", "--out=out")
    assert read_boxes("out") == [(0, 0, 300, 200)] * 3


def test_training_on_detections_reframes_a_small_square_but_not_a_ready_batch(model):
    trained, image = (
        load_with_data_settings(dataset="folder", crop="detect"),
        render_portrait(1).image,
    )
    crops = trained.crop(image)
    assert torch.equal(crops, model.crop(image, "detect"))
    assert not torch.equal(crops, model.crop(image))
    assert torch.equal(trained.crop(crops), crops)


def test_training_on_cfp_tightens_detected_boxes(model, photo):
    trained, (detected,) = load_with_data_settings(dataset="cfp"), model.find(photo)
    (face,) = trained.find(photo)
    assert face.window.side / detected.window.side == pytest.approx(0.865, abs=0.002)
    shift = np.array([face.window.x - detected.window.x, face.window.y - detected.window.y])
    np.testing.assert_allclose(shift / detected.window.side, [0, 0.055], atol=0.002)
    assert torch.equal(trained.crop(photo)[0], face.crop)
    assert torch.equal(trained.find(photo, boxes=face.box)[0].crop, face.crop)
    assert trained.find(photo, crop="detect")[0].box == detected.box
    write_video("b.mp4", [photo])
    run_command("predict", "a.png", "b.mp4", "--ckpt_path=model.ckpt", "--out=out")
    np.testing.assert_allclose(read_boxes("out"), [face.box] * 2, atol=5)  # the video is lossy


def test_training_on_wild_celeba_stretches_the_photo(model):
    trained = load_with_data_settings(dataset="celeba", subset="wild")
    square = render_portrait(1).image
    square.resize((256, 128)).save("a.png")
    (face,), (expected,) = trained.find("a.png"), model.find(square, crop="none")
    np.testing.assert_allclose(face.points, (expected.points + 0.5).numpy() * [2, 1] - 0.5, atol=1)
    assert (face.labels[:, ::2] == expected.labels).float().mean() > 0.95
    run_command("predict", "a.png", "--ckpt_path=model.ckpt", "--out=out")
    assert np.array_equal(Image.open(Path("out/parts/a.png.png")), face.labels)
    pixels = (torch.tensor(np.asarray(Image.open("a.png"))) / 255).requires_grad_()
    trained.crop(pixels).sum().backward()
    assert pixels.grad.all()
