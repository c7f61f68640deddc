import numpy as np
import pytest
import skimage.data
import torch
from torch.nn import functional

from faceparts.errors import UserError
from faceparts.inference.inputs import convert_to_batch, iterate_photos
from tests import support


@pytest.fixture(scope="module")
def photos():
    return [support.render_portrait(number, 64).image for number in range(4)]


@pytest.fixture(scope="module")
def astronaut():
    return torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_stacked_grey_images_are_a_batch(photos, count):
    grey_images = np.stack([photo.convert("L") for photo in photos[:count]])
    assert convert_to_batch(grey_images).shape == (count, 1, 64, 64)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_one_image_may_have_its_channels_first(photos, mode):
    for photo in (*photos, photos[0].convert("L")):
        planes = np.asarray(photo.convert(mode)).transpose(2, 0, 1)
        assert convert_to_batch(planes).shape == (1, len(mode), 64, 64)


def test_ambiguous_planes_are_rejected_with_the_fix(photos):
    with pytest.raises(UserError, match=r"pixels\[:, None\]"):
        convert_to_batch(np.stack([photos[0].convert("L")] * 4))
    assert convert_to_batch(torch.rand(3, 32, 32)).shape == (1, 3, 32, 32)
    with pytest.raises(UserError, match="3 grey ones"):
        convert_to_batch(torch.rand(3, 32, 32), is_grey_model=True)


@pytest.mark.parametrize("dtype", [str, object])
def test_array_of_paths_is_treated_as_a_list(photos, dtype):
    photos[0].save("a.png")
    sizes = [photo.size for photo in iterate_photos(np.array(["a.png"] * 3, dtype))]
    assert sizes == [(64, 64)] * 3


@pytest.mark.parametrize(("side", "antialias"), [(64, False), (400, True), (700, False)])
@pytest.mark.parametrize("is_binary", [False, True])
def test_bicubic_overshoot_is_clamped(astronaut, side, antialias, is_binary):
    pixels = astronaut.round() if is_binary else astronaut
    resized = functional.interpolate(pixels, side, mode="bicubic", antialias=antialias)
    assert (resized - resized.clamp(0, 1)).abs().max() > 0.01
    assert torch.equal(convert_to_batch(resized), resized.clamp(0, 1))


@pytest.mark.parametrize(
    ("scale", "offset"), [(1, -0.5), (2, -1), (4.4, -2), (255, 0), (1, torch.nan), (1, torch.inf)]
)
def test_pixels_in_another_range_are_rejected(astronaut, scale, offset):
    with pytest.raises(UserError, match="from 0 to 1"):
        convert_to_batch(torch.cat([astronaut, scale * astronaut + offset]))
