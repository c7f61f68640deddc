import random
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from faceparts.detection import box_coding, detector, network
from faceparts.detection.pyramid import Pyramid
from faceparts.geometry import Window, extract_five_points
from tests import support
from tools.detector import collage, drawings, loop, losses
from tools.detector.collage import CollageGenerator
from tools.detector.sources import Portrait, SourceImages, build_pyramid
from tools.detector.texture import randomize_texture


@pytest.fixture(scope="module")
def sources():
    portraits = [
        Portrait(
            build_pyramid(photo.image),
            np.array([64, 64, 85, 111]),
            (extract_five_points(photo.landmarks) - 64) / 111,
            roll=0.0,
        )
        for photo in map(support.render_portrait, (1, 4))
    ]
    rng = np.random.default_rng(0)
    noise = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((256, 256))
    return SourceImages([portraits], [1], [build_pyramid(noise)], drawings.render_clutter(2, rng))


@pytest.fixture
def generator(sources):
    return CollageGenerator(sources, seed=0, drawing_count=5)


def test_source_archive_preserves_labels_and_images(sources):
    sources.save(Path("sources.zip"))
    loaded = SourceImages.load(Path("sources.zip"))
    original, portrait = sources.portraits[0][1], loaded.portraits[0][1]
    np.testing.assert_allclose(portrait.landmarks, original.landmarks, atol=1e-3)
    assert np.abs(portrait.levels[0].astype(int) - original.levels[0]).mean() < 4
    np.testing.assert_array_equal(loaded.cutouts[0][0][..., 3], sources.cutouts[0][0][..., 3])


def test_applying_box_deltas_inverts_encoding_them():
    boxes, targets = torch.tensor([[[100, 120, 30, 40, 0.5]], [[104, 110, 33, 44, -0.2]]])
    torch.testing.assert_close(
        box_coding.apply_box_deltas(boxes, box_coding.encode_box_deltas(boxes, targets)), targets
    )


def test_training_and_inference_extract_the_same_patch():
    photo, box = support.render_portrait(1, 256).image, torch.tensor([[20, 120, 30, 40, 0.5]])
    scene = torch.tensor(np.asarray(photo)).permute(2, 0, 1)[None] / 255
    patch = network.sample_patches(scene, box[None], network.PATCH_SIZE)[0].permute(1, 2, 0)
    expected = np.asarray(Pyramid(photo).extract_patches(box.numpy())[0]) / 255
    assert np.abs(patch.numpy() - expected).mean() < 0.005


def test_collage_boxes_and_rolls_match_detected_faces(generator, monkeypatch):
    monkeypatch.setattr(collage, "_MASK_PROBABILITY", 0)  # a masked face is often not detected
    rng, hits = random.Random(0), []
    for _ in range(8):
        pixels, boxes = loop.transform_scene(generator(), rng)
        faces = [
            (Window.from_box(f.box), f.roll) for f in detector.find_faces(Image.fromarray(pixels))
        ]
        hits += [
            any(
                np.hypot(w.x - x, w.y - y) < height / 4 and np.cos(r - roll) > 0.9 for w, r in faces
            )
            for x, y, _, height, roll in boxes
            if height > 32
        ]
    assert np.mean(hits) > 0.6


def test_training_reduces_the_proposal_loss_and_updates_every_network(generator):
    torch.manual_seed(0)
    networks, batch = network.Detector(), next(loop.iterate_batches(generator))
    initial_weights = {name: weight.clone() for name, weight in networks.named_parameters()}

    def compute_loss():
        proposal_losses, _ = losses.compute_proposal_losses(networks.train().proposer, batch)
        return sum(proposal_losses.values()).item()

    initial_loss = compute_loss()
    assert list(loop.run_training(networks, generator, steps=6))[-1] == 6
    assert compute_loss() < 0.97 * initial_loss
    assert not any(torch.equal(w, initial_weights[name]) for name, w in networks.named_parameters())


def test_texture_randomization_changes_some_patches_and_preserves_their_content():
    torch.manual_seed(0)
    face = torch.tensor(np.asarray(support.render_portrait(1, 48).image)).permute(2, 0, 1) / 255
    patches = face.expand(40, -1, -1, -1)
    augmented = randomize_texture(patches)
    assert 8 < (augmented != patches).flatten(1).any(1).sum() < 32
    correlations = torch.corrcoef(torch.cat([face[None], augmented]).flatten(1))[0]
    assert correlations.min() > 0.5
