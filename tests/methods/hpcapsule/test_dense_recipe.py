"""The recipe `hpcapsule-dense`, with a tiny random backbone."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy import ndimage
from torch.nn import functional

import faceparts
from faceparts.io.checkpoints import write_checkpoint
from faceparts.methods.hpcapsule.extensions.dense.checkpoints import extract_capsules
from faceparts.methods.hpcapsule.extensions.dense.network import (
    compute_part_maps,
    smooth_face_outline,
)
from faceparts.nn.filters import resize_bilinear
from faceparts.training import checkpoints, warm_start
from faceparts.training.export import redact_checkpoint
from tests import support

RECIPE = "hpcapsule-dense"


def read_last_checkpoint(run_directory):
    return checkpoints.read_checkpoint(Path(run_directory) / "checkpoints/last.ckpt")


def test_capsules_stay_frozen_and_no_backbone_is_stored(trained):
    expected = faceparts.HPCapsule.load_from_checkpoint(checkpoints.SHIPPED)
    path = trained(RECIPE) / "checkpoints/last.ckpt"
    capsules = faceparts.HPCapsule.load_from_checkpoint(path)
    assert capsules.settings == expected.settings
    torch.testing.assert_close(
        capsules.network.state_dict(), expected.network.state_dict(), rtol=0, atol=0
    )
    checkpoint = checkpoints.read_checkpoint(path)
    assert {key.split(".")[1] for key in checkpoint["state_dict"]} == {"capsules", "student"}
    datasets = {entry["dataset"] for entry in checkpoint["faceparts"]["trained_on"]}
    assert datasets == {"rendered", "fairface"}  # its own, and the capsules'
    assert float(support.read_csv(trained(RECIPE) / "metrics.csv")[-1]["val/loss"]) > 0
    assert (trained(RECIPE) / "previews/parts.png").exists()


def test_predict_writes_the_labels_of_the_trained_student():
    # At the pretrained student's own size and a low rate, it still finds the face after a few steps.
    flags = ["--data.image_size=128", "--model.learning_rate=0.0002", "--trainer.max_epochs=1"]
    support.run_command("fit", *support.build_tiny_arguments(RECIPE), *flags, "--run_dir=run")
    support.render_portrait(1).image.save("a.png")
    support.run_command("predict", "a.png", "--run_dir=run", "--out=out")
    (row,) = support.read_csv("out/predictions.csv")
    written = torch.from_numpy(np.array(Image.open(Path("out") / row["parts"])))
    (face,) = faceparts.load("run").find("a.png")
    (shipped_face,) = faceparts.load().find("a.png")
    assert written.unique().tolist() == [0, 1, 2, 3, 4, 5]
    assert torch.equal(written, face.labels)
    assert not torch.equal(written, shipped_face.labels)


def test_resumed_run_ends_with_the_same_weights(trained, monkeypatch):
    expected = read_last_checkpoint(trained(RECIPE))["state_dict"]
    command = ["fit", *support.build_tiny_arguments(RECIPE), "--run_dir=run"]

    def fail_in_second_epoch(module):
        if module.current_epoch:
            raise faceparts.UserError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(faceparts.DenseHPCapsule, "on_train_epoch_start", fail_in_second_epoch)
        assert "interrupted" in support.get_error_message(*command)
    assert read_last_checkpoint("run")["faceparts"]["steps"] == 4
    support.run_command(*command)
    torch.testing.assert_close(read_last_checkpoint("run")["state_dict"], expected, rtol=0, atol=0)


def test_masks_of_a_directory_do_not_affect_the_weights(tmp_path):
    root = support.write_labelled_dataset(tmp_path / "faces", people=8)
    command = ["fit", *support.build_tiny_arguments(RECIPE), "--trainer.max_epochs=1"]
    command += ["--data.dataset=folder", f"--data.root={root}", "--data.crop=none"]
    support.run_command(*command, "--run_dir=first")
    for path in (root / "masks").rglob("*.png"):
        ImageOps.flip(Image.open(path)).save(path)
    support.run_command(*command, "--run_dir=second")
    first, second = map(read_last_checkpoint, ("first", "second"))
    assert first["faceparts"]["data_hash"] != second["faceparts"]["data_hash"]
    torch.testing.assert_close(first["state_dict"], second["state_dict"], rtol=0, atol=0)


def test_student_starts_from_the_shipped_one_unless_disabled():
    def start_student(*flags):
        experiment = warm_start.build_experiment([f"--config={RECIPE}", *flags])
        warm_start.load_start_weights(experiment)
        return experiment.model.network.student.part_head.weight

    shipped = faceparts.load().network.student.part_head.weight
    assert torch.equal(start_student(), shipped)
    assert not torch.equal(start_student("--model.pretrained_student=false"), shipped)


def test_data_default_to_those_of_the_capsules_run(tmp_path):
    checkpoint = extract_capsules(checkpoints.read_checkpoint(checkpoints.SHIPPED))
    checkpoint["faceparts"]["data"] |= {"dataset": "folder", "root": str(tmp_path), "crop": "none"}
    write_checkpoint(checkpoint, Path("capsules.ckpt"))
    command = [f"--config={RECIPE}", "--init_ckpt=capsules.ckpt"]
    data = warm_start.build_experiment(command).datamodule
    assert (data.dataset, data.root, data.crop) == ("folder", str(tmp_path), "none")
    assert data.image_size == 128
    data = warm_start.build_experiment([*command, "--data.dataset=rendered"]).datamodule
    assert (data.dataset, data.root, data.crop) == ("rendered", None, "auto")


def test_checkpoint_from_before_the_point_head_takes_its_points_from_the_capsules():
    checkpoint = checkpoints.read_checkpoint(checkpoints.SHIPPED)
    settings, weights = checkpoint["faceparts"]["model"], checkpoint["state_dict"]
    settings["rendered_profiles"] = settings.pop("rendered_faces")
    for name in ("pretrained_student", "occlude", "point_weight"):
        del settings[name]
    checkpoint["state_dict"] = {k: v for k, v in weights.items() if "point_head" not in k}
    write_checkpoint(checkpoint, Path("stored.ckpt"))
    network, images = faceparts.load("stored.ckpt").network, torch.rand(1, 3, 128, 128)
    expected = network.capsules.segment(network.downsample_images(images)).points
    torch.testing.assert_close(network.segment(images).points, 2 * expected + 0.5)


def test_training_without_capsules_is_refused():
    assert "--init_ckpt shipped" in support.get_error_message(
        "fit", *support.build_tiny_arguments(RECIPE), "--init_ckpt=null"
    )


@pytest.mark.parametrize(
    ("capsule_settings", "message"),
    [
        ({"parts": 7}, "five standard parts"),
        ({"grouping": "position"}, "five standard parts"),
        ({"encoder": "mine.Encoder"}, "built-in encoder"),
        ({"misspelt": 1}, "capsule_settings"),
    ],
)
def test_other_capsules_are_refused(capsule_settings, message):
    defaults = json.loads(faceparts.DenseHPCapsule().settings.capsule_settings)
    with pytest.raises(faceparts.UserError, match=message):
        faceparts.DenseHPCapsule(capsule_settings=json.dumps(defaults | capsule_settings))


@pytest.mark.parametrize(
    "setting", [{"photos": 3}, {"backbone_layers": []}, {"pretrained": "no"}, {"decolour": 2.0}]
)
def test_invalid_settings_are_refused(setting):
    with pytest.raises(faceparts.UserError, match=next(iter(setting))):
        faceparts.DenseHPCapsule(**setting)


def test_capsules_receive_an_antialiased_downsampled_crop():
    images = torch.rand(2, 3, 128, 128)
    torch.testing.assert_close(
        faceparts.DenseHPCapsule().network.downsample_images(images),
        functional.interpolate(images, 64, mode="bilinear", antialias=True),
    )


@pytest.mark.parametrize(
    ("near_width", "far_width", "expected_far_area"), [(3, 1, 0), (14, 3, 0), (14, 4, 24)]
)
def test_an_eye_that_is_tiny_or_far_smaller_than_the_other_goes_to_the_skin(
    near_width, far_width, expected_far_area
):
    logits = torch.zeros(1, 6, 64, 64)
    logits[:, 4], logits[:, 5, :, :32], logits[:, 5, :, 32:] = 10, -10, 10
    logits[:, 1, 20:26, 10 : 10 + near_width] = logits[:, 1, 20:26, 40 : 40 + far_width] = 20
    labels = faceparts.Parts.from_maps(compute_part_maps(logits)).labels
    assert labels.flatten().bincount()[:5].tolist() == [0, 6 * near_width, expected_far_area, 0, 0]


def test_smoothing_removes_an_island_and_joins_the_skin_around_an_eye():
    labels = torch.zeros(1, 64, 64, dtype=torch.long)
    labels[:, 10:54, 20:44], labels[:, 3:5, 3:5] = 4, 4
    labels[:, 24:30, 20:44] = 1  # an eye that spans the face
    logits = 8 * functional.one_hot(labels, 6).movedim(3, 1).float()
    logits[:, 5] = -8
    before, after = (
        faceparts.Parts.from_maps(compute_part_maps(resize_bilinear(x, 128))).masks[0]
        for x in (logits, smooth_face_outline(logits))
    )
    assert [ndimage.label(masks[4], np.ones((3, 3)))[1] for masks in (before, after)] == [3, 1]
    assert (before[0] ^ after[0]).sum() < 0.05 * before[0].sum()


def test_export_lists_a_data_set_once_if_both_steps_trained_on_it(trained):
    checkpoint = read_last_checkpoint(trained(RECIPE))
    training_sets = checkpoint["faceparts"]["trained_on"]
    expected = [entry["data_hash"] for entry in training_sets]
    training_sets.append(training_sets[1] | {"root": "/elsewhere"})
    exported = redact_checkpoint(checkpoint, keep_digests=True)["faceparts"]["trained_on"]
    assert [entry["data_hash"] for entry in exported] == expected
