"""The recipe for photographs: two looks, the feature loss, canonical masks and keypoints."""

import pytest
import torch
from torch.nn import functional
from torch.utils.data import DataLoader

import faceparts
from faceparts.io import checkpoints
from faceparts.methods.hpcapsule.extensions import feature_consistency
from faceparts.methods.hpcapsule.extensions.feature_consistency import FeatureConsistencyLoss
from faceparts.methods.hpcapsule.extensions.keypoints import KeypointHead
from faceparts.nn import affine, augment
from faceparts.nn.filters import compute_pixel_centres
from tests import support

RECIPE = "hpcapsule-photos"


def read_weights(run_directory):
    return checkpoints.read_checkpoint(run_directory / "checkpoints/best.ckpt")["state_dict"]


@pytest.fixture(scope="module")
def shipped():
    return faceparts.load().network.capsules


@pytest.fixture(scope="module")
def training_batch():
    data = faceparts.FacesDataModule(people=8)
    return data.as_floats(next(iter(data.build_training_sample_loader(64))))


def test_recipe_starts_from_the_shipped_weights_and_stores_no_backbone(trained, shipped):
    weights = read_weights(trained(RECIPE))
    assert torch.equal(weights["network.encoder.anchors"], shipped.encoder.anchors)
    assert not torch.equal(weights["network.encoder.corrections"], shipped.encoder.corrections)
    assert torch.equal(
        weights["network.grouping.canonical_masks"], shipped.grouping.canonical_masks
    )
    assert torch.equal(
        weights["network.decoder.bank.template_logits"], shipped.bank.template_logits
    )
    assert torch.equal(weights["network.keypoints.weights"], shipped.keypoints.weights)
    assert torch.equal(weights["network.aligner.mean_positions"], shipped.aligner.mean_positions)
    statistics = {k: v for k, v in shipped.encoder.state_dict().items() if "running_" in k}
    assert statistics
    assert all(torch.equal(weights[f"network.encoder.{k}"], v) for k, v in statistics.items())
    assert not any("backbone" in key for key in weights)
    logged = support.read_csv(trained(RECIPE) / "metrics.csv")[-1]
    assert all(logged[f"val/{name}"] for name in ("feature", "consistency", "drift", "nme"))


def test_starting_weights_give_the_same_subparts_at_twice_their_size(shipped, training_batch):
    network = faceparts.HPCapsule(**vars(shipped.settings) | {"image_size": 128}).network.eval()
    network.copy_autoencoder(shipped)
    images = training_batch["image"][:4]
    enlarged = functional.interpolate(images, scale_factor=2)
    torch.testing.assert_close(
        network.encoder(enlarged).pose, shipped.encoder(images).pose, atol=1e-4, rtol=0
    )


def test_recipe_takes_128_px_and_other_numbers_of_points_and_parts():
    flags = ["--data.image_size=128", "--model.points=30", "--model.parts=7"]
    flags += ["--trainer.max_epochs=1", "--data.batch_size=4", "--run_dir=run"]
    support.run_command("fit", *support.build_tiny_arguments(RECIPE), *flags)
    parts = faceparts.load("run").segment(support.render_portrait(1).image, crop="none")
    assert (parts.maps.shape, parts.points.shape) == ((1, 7, 128, 128), (1, 30, 2))
    assert parts.masks.flatten(2).any(2).all()
    assert torch.pdist(parts.points[0]).mean() > 10  # fitted, and so spread over the face


def test_landmarks_change_val_nme_and_nothing_else(tmp_path):
    root = support.write_labelled_dataset(tmp_path / "faces", people=12)
    command = [
        "fit",
        *support.build_tiny_arguments(RECIPE),
        "--trainer.max_epochs=1",
        "--data.crop=none",
    ]
    command += ["--data.dataset=folder", f"--data.root={root}"]
    support.run_command(*command, "--run_dir=with")
    lines = (root / "labels.csv").read_text().splitlines()
    (root / "labels.csv").write_text("\n".join(",".join(line.split(",")[:3]) for line in lines))
    support.run_command(*command, "--run_dir=without")
    torch.testing.assert_close(
        read_weights(tmp_path / "with"), read_weights(tmp_path / "without"), rtol=0, atol=0
    )
    assert "val/nme" in support.read_csv("with/metrics.csv")[0]
    assert "val/nme" not in support.read_csv("without/metrics.csv")[0]


def test_plain_trainer_logs_val_nme_from_a_custom_loader():
    loader = DataLoader(list(support.build_faces_data().test_dataloader()[1]), batch_size=None)
    (logged,) = support.build_trainer().validate(
        faceparts.HPCapsule(**support.SMALL_CAPSULES), loader
    )
    assert 10 < logged["val/nme"] < 200  # untrained, so about the mean shape's


def test_feature_loss_pulls_a_subpart_towards_its_mean_feature():
    torch.manual_seed(0)
    peaks = 0.4 * torch.rand(16, 1, 1, 2) - 0.2
    distance = (compute_pixel_centres(24) - peaks[:, 0]).norm(dim=-1).view(16, 1, 24, 24)
    maps = torch.cat([(-((distance / 0.3) ** 2)).exp(), torch.full_like(distance, 0.3)], 1)
    maps = functional.pad(maps, (0, 0, 0, 0, 0, 94)) + 0.02 * torch.randn(16, 96, 1, 1)
    loss = FeatureConsistencyLoss(1, "test_resnet", pretrained=False)
    loss.compute_loss(maps, peaks)
    shifted = (peaks + torch.tensor([0.3, 0])).requires_grad_()
    value = loss.eval().compute_loss(maps, shifted)
    assert value > loss.compute_loss(maps, peaks) + 0.01
    assert (torch.autograd.grad(value, shifted)[0][..., 0] > 0).all()


def test_feature_cache_is_keyed_by_pixels_and_bounded(monkeypatch):
    monkeypatch.setattr(feature_consistency, "_MAX_CACHE_BYTES", 1)
    loss, images = FeatureConsistencyLoss(1, "test_resnet", False), torch.rand(3, 3, 32, 32)
    extractor = loss.prepare_backbone(images)
    features = extractor(images, loss.basis)
    assert torch.equal(extractor(images.flip(0), loss.basis), features.flip(0))
    assert not torch.equal(features[0], features[1])
    assert len(extractor._cache) == 1


@pytest.mark.parametrize("count", [3, 40])
def test_keypoints_are_averages_of_subparts(count, full_keypoint_fit):
    head = KeypointHead(count, 10)
    head.fit(torch.randn(5, count, 2), torch.randn(5, count, 2, 3), torch.ones(count))
    assert head.weights.std() > 0
    assert head.weights.min() >= 0
    torch.testing.assert_close(head.weights.sum(1), torch.ones(10))


def test_shipped_keypoints_are_separated_and_near_their_subparts(shipped):
    positions = shipped.aligner.mean_positions
    keypoints = shipped.keypoints(positions)
    assert torch.pdist(keypoints).min() > 0.08
    assert (shipped.keypoints.weights * torch.cdist(keypoints, positions)).sum(1).mean() < 0.15


def test_second_look_follows_a_rotated_face_more_closely(shipped, training_batch):
    images = training_batch["image"]
    torch.manual_seed(0)
    warps = augment.sample_warps(images, 25, 0.15, 0.05, mirror=False)

    def measure_equivariance_error(encode):
        original, warped = (
            shipped.bank.compute_positions(encode(x).pose)
            for x in (images, augment.warp(images, warps))
        )
        return (original - affine.transform_points(warps, warped)).norm(dim=-1).mean()

    one_look, two_looks = map(measure_equivariance_error, (shipped.encoder, shipped.encode))
    assert two_looks < 0.7 * one_look


@pytest.mark.parametrize("grouping", ["votes", "shape"])
def test_fitted_masks_cover_the_eyes_nose_and_mouth_in_order(shipped, training_batch, grouping):
    # There are no masks to keep, so they are fitted despite keep_outlines.
    settings = vars(shipped.settings) | {"grouping": grouping, "keep_outlines": True}
    network = faceparts.HPCapsule(**settings).network.eval()
    weights = {k: v for k, v in shipped.state_dict().items() if not k.startswith("grouping.")}
    network.load_state_dict(weights, strict=False)
    torch.manual_seed(0)
    sample = (training_batch[key] for key in ("image", "foreground"))
    network.fit_grouping(*(torch.cat([x, x.flip(-1)]) for x in sample), reinitialize=True)

    batch = next(iter(faceparts.FacesDataModule(people=8).test_dataloader()[1]))
    landmarks = batch["landmarks_5"]
    expected = torch.cat([landmarks[:, :3], landmarks[:, 3:].mean(1, keepdim=True)], 1)
    centroids = network.segment(batch["image"] / 255).centroids[:, :4]
    assert centroids.isfinite().float().mean() > 0.9  # a turned face may hide an eye
    assert (centroids - expected).norm(dim=-1).nanmean(0).max() < 5  # an eye's mask has its brow


def test_second_step_of_make_weights_starts_from_the_first(trained):
    first = trained("shipped")
    support.run_command(
        "fit",
        *support.build_tiny_arguments(RECIPE),
        "--config=shipped-photos",
        f"--init_ckpt={first}",
        "--data.dataset=rendered",
        "--data.image_size=32",
        "--run_dir=second",
    )
    anchors = (faceparts.load(run).network.encoder.anchors for run in (first, "second"))
    assert torch.equal(*anchors)


def test_shipped_weights_are_scored_on_rendered_faces_by_default():
    support.run_command("test", "--ckpt_path=shipped", "--data.people=8", "--out=results.json")
    results = support.read_json("results.json")
    metrics, control = results["metrics"], results["controls"]["mean_shape"]
    for name in ("nme_points", "nme_l_5_hard"):
        assert metrics[name] < 0.25 * control["nme_l_5"]
    assert metrics["part_iou"] > 50 > control["part_iou"]
    assert metrics["foreground_iou"] > control["foreground_iou"]
