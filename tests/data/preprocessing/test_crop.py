import numpy as np
import torch
from hypothesis import given
from hypothesis.strategies import builds, floats, sampled_from
from PIL import Image

from faceparts.data.preprocessing import crop
from faceparts.geometry import Window
from faceparts.inference.face import Face
from faceparts.types import Parts, compute_centroids

rotations = sampled_from([0.0, 0.0, 0.3, -2.0])
windows = builds(Window, floats(20, 180), floats(20, 130), floats(30, 300), rotations)
sizes = sampled_from([32, 64, 128])


def compute_centroid(image):
    return compute_centroids(torch.tensor(np.asarray(image), dtype=torch.float64)[None, None])[
        0, 0
    ].numpy()


@given(windows, sizes)
def test_to_photo_inverts_to_crop(window, size):
    points = np.array([[0.0, 0.0], [57.3, -20.0]])
    np.testing.assert_allclose(
        window.to_photo(window.to_crop(points, size), size), points, atol=1e-8
    )


@given(windows, sizes)
def test_pixels_and_landmarks_are_transformed_alike(window, size):
    point = np.array([window.x + 3, window.y - 2])
    ys, xs = np.mgrid[:150, :200]
    blob = 255 * np.exp(-((xs - point[0]) ** 2 + (ys - point[1]) ** 2) / 18)
    cropped = crop.crop_image(Image.fromarray(blob.astype(np.uint8)), window, size)
    np.testing.assert_allclose(compute_centroid(cropped), window.to_crop(point, size), atol=0.25)


@given(builds(Window, floats(60, 140), floats(60, 90), floats(40, 300)))
def test_labels_map_back_to_their_position_in_the_photo(window):
    labels = torch.zeros(1, 32, 32, dtype=torch.long)
    labels[0, 13:19, 12:18] = 1
    pasted = Face(None, None, None, window, (200, 150), Parts.from_labels(labels, 1)).labels
    assert pasted.shape == (150, 200)
    np.testing.assert_allclose(
        compute_centroid(pasted), window.to_photo(np.array([14.5, 15.5]), 32), atol=1
    )


def test_image_of_the_crop_size_is_unchanged():
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    assert (
        np.asarray(crop.crop_image(Image.fromarray(pixels), Window.from_image_size(32, 32), 32))
        == pixels
    ).all()


def test_padding_replicates_the_edge_or_is_black():
    white, window = Image.new("L", (20, 40), 255), Window.from_image_size(20, 40)
    assert np.asarray(crop.crop_image(white, window, 16)).min() == 255
    padded = np.asarray(crop.crop_image(white, window, 16, repeat_edge=False))
    assert padded[8, [0, 8, 15]].tolist() == [0, 255, 0]
