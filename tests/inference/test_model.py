"""The Python API."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import faceparts as package
from faceparts.training.checkpoints import SHIPPED
from tests.support import composite_faces, read_csv, render_portrait, run_command

BOX = (35.0, 38.0, 66.0, 84.0)


@pytest.fixture(scope="module")
def group_photo():
    return composite_faces((400, 200), (1, 96, (20, 30)), (4, 150, (200, 20)))


def test_shipped_weights_are_small():
    assert SHIPPED.stat().st_size <= 3_500_000


def test_find_matches_the_output_of_predict(model, group_photo):
    group_photo.save("a.png")
    faces = model.find("a.png")
    run_command("predict", "a.png", "--out=out")
    assert len(faces) == 2
    assert faces[0].box.height > faces[1].box.height
    for face, row in zip(faces, read_csv("out/predictions.csv"), strict=True):
        assert face.box == tuple(float(row[f"box_{name}"]) for name in "xywh")
        assert face.score == pytest.approx(float(row["score"]), abs=1e-3)
        assert np.array_equal(face.labels, Image.open(Path("out", row["parts"])))


def test_find_returns_an_empty_list_without_a_face(model, group_photo):
    assert model.find(composite_faces((200, 200))) == model.find(group_photo, boxes=[]) == []


@pytest.mark.parametrize(
    "boxes", [[BOX], BOX, np.array([BOX]), torch.tensor([BOX]), [np.divide(BOX, [400, 200] * 2)]]
)
def test_find_accepts_boxes_of_any_common_type(model, group_photo, boxes):
    (face,) = model.find(group_photo, boxes=boxes)
    np.testing.assert_allclose(face.box, BOX)
    assert face.score is None
    assert face.labels[:, :130].any()
    assert not face.labels[:, 130:].any()


@pytest.mark.parametrize(
    "boxes", [[(1, 2, 3)], "box", [(900, 0, 50, 50)], [(9, 9, -5, 50)], [(9, 9, np.nan, 50)]]
)
def test_find_rejects_an_invalid_box(model, group_photo, boxes):
    with pytest.raises(package.UserError, match="x, y, width and height"):
        model.find(group_photo, boxes=boxes)


def test_box_centre_may_be_slightly_outside_the_photo(model, group_photo):
    assert len(model.find(group_photo, boxes=[(351, 50, 99.2, 132)])) == 1
    with pytest.raises(package.UserError, match="is not in"):
        model.find(group_photo, boxes=[(370, 50, 99.2, 132)])


def test_find_rejects_several_images(model, group_photo):
    group_photo.save("a.gif", save_all=True, append_images=[group_photo.rotate(5)])
    for image, message in (([group_photo] * 2, "one image"), ("a.gif", "several frames")):
        with pytest.raises(package.UserError, match=message):
            model.find(image)


def test_parse_returns_the_hierarchy(model, group_photo):
    hierarchy = model.parse([group_photo] * 2)
    subpart_count = hierarchy.presence.shape[1]
    assert hierarchy.positions.shape == (2, subpart_count, 2)
    assert hierarchy.relations.shape == (2, subpart_count, 5)


@pytest.mark.parametrize("input_type", ["crop", "photo", "list"])
def test_gradient_reaches_only_the_face_region(model, input_type):
    is_crop = input_type == "crop"
    image = (
        render_portrait(1, 128).image if is_crop else composite_faces((300, 160), (1, 96, (20, 30)))
    )
    pixels = (torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255).requires_grad_()
    maps = model.segment([pixels] if input_type == "list" else pixels).maps
    detached_maps = model.segment(pixels.detach()).maps
    torch.testing.assert_close(maps, detached_maps, atol=1e-3, rtol=0)
    maps[:, 0].sum().backward()
    assert pixels.grad[..., :140].any()
    assert not pixels.grad[..., 140:].any()
    assert not detached_maps.requires_grad


def test_every_input_type_gives_the_same_result(model):
    image = render_portrait(1).image.resize((128, 128))
    image.save("a.png")
    pixels = np.asarray(image)
    tensor = torch.tensor(pixels).permute(2, 0, 1)
    variants = [
        "a.png",
        Path("a.png"),
        [image],
        pixels,
        pixels[None],
        pixels / 255,
        pixels.astype(np.uint16) * 257,
        tensor,
        tensor[None] / 255,
        [tensor],
        image.convert("RGBA"),
    ]
    expected = model.segment(image)
    assert (expected.maps.shape, expected.centroids.shape) == ((1, 5, 128, 128), (1, 5, 2))
    for variant in variants:
        torch.testing.assert_close(model.segment(variant).maps, expected.maps, atol=1e-3, rtol=0)
    torch.testing.assert_close(
        model.segment([render_portrait(4).image, image]).maps[1:], expected.maps, atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.full((64, 64, 3), 200.0), "from 0 to 1"),
        (np.zeros((2, 7, 9, 9)), "not an image"),
        ([], "No images"),
        (7, "not a path"),
        ("no.png", "no.png"),
        (Image.new("RGB", (400, 300)), "No face"),
    ],
)
def test_invalid_input_raises_a_specific_error(model, images, message):
    with pytest.raises(package.UserError, match=message):
        model.segment(images)


def test_unsupported_method_raises_a_specific_error(model):
    with pytest.raises(package.UserError, match="cannot embed"):
        model.embed(render_portrait(1).image)
