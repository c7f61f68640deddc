import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image
from torch.nn import functional

from faceparts.detection import detector, foreground, legacy_networks
from faceparts.detection.foreground import estimate_foreground
from faceparts.geometry import Window
from faceparts.io.images import load_image
from tests import support
from tools import foreground_training


@pytest.fixture(scope="module")
def faces(shared_cache):
    """Images and masks of rendered people who are not in the shipped network's training set."""
    columns = support.build_faces_data().crops.columns
    return torch.tensor(columns["image"]), torch.tensor(columns["mask"])


def compute_iou(predicted, expected):
    predicted, expected = predicted > 127, expected > 127
    return (predicted & expected).sum() / (predicted | expected).sum()


def to_batch(images, size):
    pixels = np.stack([np.asarray(image.convert("RGB").resize((size, size))) for image in images])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)


@pytest.mark.parametrize("channels", [1, 3])
def test_estimate_is_more_accurate_than_the_mean_mask(faces, channels):
    images, masks = faces
    baseline_iou = compute_iou(masks.float().mean(0).expand_as(masks), masks)
    assert compute_iou(estimate_foreground(images[:, :channels]), masks) > baseline_iou + 0.04


@pytest.mark.parametrize("size", [32, 128])
def test_only_faces_in_a_mixed_batch_are_segmented(size):
    names = ["coffee", "rocket", "moon", "retina", "page", "hubble_deep_field"]
    objects = [Image.fromarray(getattr(skimage.data, name)()) for name in names]
    masks = estimate_foreground(to_batch([*objects, support.render_portrait(1).image], size))
    assert (masks.dtype, masks.shape) == (torch.uint8, (7, size, size))
    assert (masks[:-1] == 255).all()
    assert compute_iou(masks[-1], to_batch([support.render_portrait(1).mask], size)[0, 0]) > 0.8


@pytest.mark.parametrize("view", ["front", "left_3quarter", "left_profile", "right_profile"])
def test_real_faces_are_segmented_at_any_pose_and_resolution(view):
    paths = sorted((support.get_real_photos("london") / f"neutral_{view}").glob("*.jpg"))[::13]
    photos = [load_image(path).reduce(3) for path in paths]
    crops = [
        photo.crop(Window.from_box(detector.find_faces(photo)[0].box).get_pixel_bounds(photo.size))
        for photo in photos
    ]
    for images, size in ((photos, 32), (photos, 128), (crops, 16), (crops, 64)):
        coverage = (estimate_foreground(to_batch(images, size)) / 255).mean((1, 2))
        assert coverage.max() < 0.8


def test_estimate_has_the_shape_of_a_non_square_input(faces):
    images, masks = faces
    estimate = estimate_foreground(images[:8].repeat_interleave(2, 2))
    assert compute_iou(estimate, masks[:8].repeat_interleave(2, 1)) > 0.8


def test_estimate_stays_on_the_input_device():
    masks = estimate_foreground(torch.empty(2, 3, 48, 48, dtype=torch.uint8, device="meta"))
    assert (masks.device.type, masks.dtype, masks.shape) == ("meta", torch.uint8, (2, 48, 48))


def test_loading_the_networks_preserves_the_random_state(faces):
    foreground._load_network.cache_clear()
    legacy_networks.load_networks.cache_clear()
    state = torch.get_rng_state()
    estimate_foreground(faces[0][:2])
    assert torch.equal(state, torch.get_rng_state())


def test_teacher_and_student_learn_a_visible_mask():
    torch.manual_seed(0)
    corners = torch.randint(8, 32, (96, 2, 1))
    coordinates = torch.arange(64)
    in_columns, in_rows = ((coordinates >= corners) & (coordinates < corners + 26)).unbind(1)
    masks = 255 * (in_rows[:, :, None] & in_columns[:, None]).byte()
    images = masks[:, None].expand(-1, 3, -1, -1) // 2 + torch.randint(60, (96, 3, 64, 64)).byte()

    def extract_features(batch):
        return 4 * functional.avg_pool2d(batch, 4) - 1.5

    pseudo_masks = foreground_training.compute_pseudo_masks(
        extract_features, images[:32], masks[:32], images[32:]
    )
    assert compute_iou(pseudo_masks, masks[32:]) > 0.8
    student = foreground_training.train_student(images[32:], pseudo_masks, steps=40)
    predicted = 255 * student(images[:32] / 255).sigmoid()
    assert compute_iou(predicted, masks[:32, ::2, ::2]) > 0.7
