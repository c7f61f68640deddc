"""`faceparts adapt` on the inputs that users give it."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import faceparts
from faceparts.adaptation import class_fitting, examples, landmark_fitting
from faceparts.adaptation.sides import find_sided_classes
from faceparts.methods.hpcapsule.extensions.adapted.heads import combine_points
from tests import support
from tests.adaptation import labelled_photos as photos
from tests.adaptation.labelled_photos import BOX, LEFT_EYE, LIPS, RIGHT_EYE

ADAPT = ["adapt", "--data.dataset=folder", "--data.root=data", "--steps=1"]


@pytest.fixture(autouse=True)
def short_linear_fit(monkeypatch):
    monkeypatch.setattr(class_fitting, "LINEAR_FIT_CROP_COUNT", 4)


def load_crops():
    return faceparts.FacesDataModule(dataset="folder", root="data", image_size=128).crops


def test_colour_masks_keep_their_colours_in_predictions_and_in_a_test():
    colours = np.zeros((256, 3), np.uint8)
    colours[[LEFT_EYE, RIGHT_EYE, LIPS]] = (0, 0, 255), (0, 255, 0), (255, 0, 0)
    for root, person in (("data", 0), ("other", 1)):
        photos.write_dataset(root, [person])
        Image.fromarray(colours[photos.render_mask(person)]).save(f"{root}/{person}-classes.png")
        colours[LEFT_EYE] = 0  # so that the other data number the remaining colours differently
    assert "1 (#0000ff), 2 (#00ff00), 3 (#ff0000)" in support.run_command(*ADAPT, "--out=a.ckpt")
    support.run_command("predict", "other/1.png", "--ckpt_path=a.ckpt", "--out=out", "--no-gallery")
    predicted = np.array(Image.open(next(Path("out/parts").iterdir())).convert("RGB"))
    assert np.median(predicted[photos.render_mask(1) == LIPS], 0).tolist() == [255, 0, 0]
    support.run_command("test", "--ckpt_path=a.ckpt", "--data.root=other", "--out=r.json")
    assert min(support.read_json("r.json")["metrics"]["mask_iou_by_class"].values()) > 30


def test_python_example_of_the_manual_finds_the_lips(monkeypatch):
    monkeypatch.setattr(class_fitting, "MAX_STEP_COUNT", 2)
    photos.write_dataset("labelled", [0])
    Image.fromarray(np.uint8(3) * (photos.render_mask(0) == LIPS)).save("labelled/0-classes.png")
    photos.render_photo(1).save("me.jpg")
    page, namespace = (support.REPOSITORY / "docs/adapt.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    assert namespace["lips"][photos.render_mask(1) == LIPS].float().mean() > 0.5


def test_landmarks_alone_keep_the_five_parts():
    model = faceparts.adapt(
        photos.write_dataset("data", [0], masks=False, landmarks=True), "a.ckpt", steps=1
    )
    (face,), (shipped,) = (m.find(photos.render_photo(1), [BOX]) for m in (model, faceparts.load()))
    assert face.landmarks.shape == (8, 2)
    assert torch.equal(face.subpart_labels, shipped.subpart_labels)


def test_adapting_again_replaces_the_classes_and_keeps_the_landmarks_and_the_guard(adapted_path):
    model = faceparts.adapt(
        photos.write_dataset("data", [1]), "a.ckpt", source=adapted_path, steps=1
    )
    assert (model.part_labels, model.image_size) == ([LEFT_EYE, RIGHT_EYE, LIPS], 128)
    photo = photos.render_photo(2)
    landmarks = [m.find(photo, [BOX])[0].landmarks for m in (model, faceparts.load(adapted_path))]
    # The two models crop at different scales, so their inputs are resampled differently.
    torch.testing.assert_close(*landmarks, atol=1, rtol=0, equal_nan=True)
    photos.write_dataset("first", [0])
    assert "trained on" in support.get_error_message(
        "test", "--ckpt_path=a.ckpt", "--data.root=first"
    )


def test_mask_that_disagrees_with_the_others_is_reported(capsys, monkeypatch):
    monkeypatch.setattr(class_fitting, "LINEAR_FIT_CROP_COUNT", 12)
    photos.write_dataset("data", [0, 1, 2])
    Image.fromarray(np.roll(photos.render_mask(1), 20, 0)).save("data/1-classes.png")
    support.run_command(*ADAPT, "--out=a.ckpt")
    assert re.findall(r"part mask (\S+) may not belong", capsys.readouterr().err) == [
        "1-classes.png"
    ]


def test_seed_determines_the_weights_and_the_global_generator_is_not_reseeded():
    photos.write_dataset("data", [0])
    weights = []
    for index, seed in enumerate((0, 0, 1)):
        model = faceparts.adapt("data", f"{index}.ckpt", steps=1, seed=seed)
        weights.append((model.network.parser.feature_head.weight, torch.rand(())))
    assert torch.equal(weights[0][0], weights[1][0])
    assert not torch.equal(weights[0][0], weights[2][0])
    assert weights[0][1] != weights[1][1]


@pytest.mark.parametrize(
    ("splits", "expected"),
    [((), [0, 1, 2]), (("train", "train", "test"), [0, 1]), (("val", "train", "train"), [1, 2])],
)
def test_only_named_splits_are_held_out(splits, expected):
    photos.write_dataset("data", [0, 1, 2], splits=splits)
    assert sorted(examples.select_rows(load_crops())[0]) == expected


def test_one_eye_has_a_side_and_both_eyes_together_have_none():
    photos.write_dataset("data", [0])
    labelled, base = (
        examples.load_class_examples(load_crops(), np.array([0]))[0],
        faceparts.load().network,
    )
    assert find_sided_classes(base, labelled).tolist() == [True, True, False]
    merged = examples.Examples(
        labelled.images, labelled.labels // 3 + labelled.labels.sign(), labelled.is_present[:, :2]
    )
    assert not find_sided_classes(base, merged).any()


def test_example_with_a_rare_class_is_drawn_more_often():
    is_present = torch.tensor([[True, False]] * 99 + [[True, True]])
    indices = examples.Examples(torch.empty(100), torch.empty(100), is_present).sample_indices(200)
    assert (indices == 99).sum() > 60


def test_another_persons_labels_do_not_widen_the_crop():
    labels = torch.zeros(1, 64, 64, dtype=torch.uint8)
    labels[0, 30:34, 30:34] = labels[0, 30:34, 2:6] = 1
    assert examples.choose_crop_scale(labels) == 1
    labels[0, 32, 2:34] = 1
    assert examples.choose_crop_scale(labels) == 1.5


def test_anchor_weights_follow_a_similarity_and_skip_hidden_landmarks():
    points = torch.rand(2, 10, 2, generator=torch.Generator().manual_seed(0)) - 0.5
    landmarks = torch.stack([points[:, :3].mean(1), torch.full((2, 2), torch.nan)], 1)
    landmarks[1] = torch.nan
    weights = landmark_fitting.fit_anchor_weights(points, landmarks)
    matrix = torch.tensor([[0.0, 2], [-2, 0]])
    moved = combine_points(weights, points @ matrix + 5)[0]
    torch.testing.assert_close(moved[0], landmarks[0, 0] @ matrix + 5, atol=0.02, rtol=0)
    assert moved[1].isnan().all()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda mask: mask.resize((128, 112), Image.Resampling.NEAREST), "is 128 x 112, but"),
        (lambda mask: mask.point(lambda _: 0), "is empty"),
        (lambda mask: mask.transform(mask.size, 0, (1, 0, 110, 0, 1, 0)), "labels no pixel"),
        (lambda _: photos.render_photo(0), "classes, but at most"),
    ],
)
def test_bad_mask_is_named_and_nothing_is_written(edit, message):
    photos.write_dataset("data", [0])
    edit(Image.open("data/0-classes.png")).save("data/0-classes.png")
    error = support.get_error_message(*ADAPT, "--out=a.ckpt")
    assert message in error
    assert "0-classes.png" in error
    assert not Path("a.ckpt").exists()


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"masks": False}, [], "has a label"),
        ({"splits": ["test"]}, [], "val or test split"),
        ({}, ["--out=data/labels.csv"], "exists"),
        ({}, ["--out=a.onnx"], "faceparts export"),
        ({}, ["--ckpt_path=shipped-mvp"], "no dense subparts"),
        ({}, ["--steps=0"], "--steps is 0"),
        ({}, ["--data.crop_scale=5"], "--data.crop_scale is 5"),
    ],
)
def test_invalid_request_is_refused(settings, arguments, message):
    photos.write_dataset("data", [0], **settings)
    assert message in support.get_error_message(*ADAPT, "--out=a.ckpt", *arguments)
