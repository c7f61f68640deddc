"""Every command that takes weights, with weights that were adapted to one rendered photo."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import faceparts
from faceparts.methods.hpcapsule.extensions.adapted.network import AdaptedNetwork
from tests import support
from tests.adaptation import labelled_photos as photos
from tests.adaptation.labelled_photos import BOX, LEFT_EYE, LIPS, NECK, RIGHT_EYE

CLASSES = [NECK, LEFT_EYE, RIGHT_EYE, LIPS]


@pytest.fixture(scope="module")
def model(adapted_path):
    return faceparts.load(adapted_path)


def test_find_traces_the_classes_on_another_person_with_their_numbers(model):
    (face,) = model.find(photos.render_photo(1), [BOX])
    assert model.part_labels == CLASSES
    labels, truth = face.labels.numpy(), photos.render_mask(1)
    assert set(np.unique(labels)) <= {0, *CLASSES}
    for number in (LEFT_EYE, RIGHT_EYE, LIPS):
        predicted, expected = labels == number, truth == number
        assert (predicted & expected).sum() > 0.4 * (predicted | expected).sum()
    assert face.centroids[1, 0] < face.centroids[2, 0]
    assert face.subpart_labels is None


def test_class_beyond_the_standard_crop_is_predicted_there(model):
    (face,) = model.find(photos.render_photo(0), [BOX])
    assert model.image_size == 192
    assert (face.labels[163:172] == NECK).sum() > 200


def test_landmarks_follow_a_shifted_face_and_an_unseen_one_is_empty(model):
    x, y, width, height = BOX
    (face,) = model.find(photos.render_photo(1), [(x + 7, y - 6, width, height)])
    errors = np.linalg.norm(face.landmarks.numpy() - photos.get_landmarks(1), axis=1)
    assert errors[:-1].mean() < 4.5  # half of the shift
    assert face.landmarks[-1].isnan().all()


def test_predict_writes_the_class_numbers_and_its_pages(adapted_path, model):
    photos.render_photo(1).save("a.png")
    support.run_command("predict", "a.png", "--ckpt_path", adapted_path, "--out=out")
    (row,), (face,) = support.read_csv("out/predictions.csv"), model.find("a.png")
    np.testing.assert_array_equal(Image.open(f"out/{row['parts']}"), face.labels)
    assert float(row[f"part{LIPS}_y"]) == pytest.approx(float(face.centroids[3, 1]), abs=0.01)
    assert float(row["x6"]) == pytest.approx(float(face.landmarks[6, 0]), abs=0.01)
    assert row["x7"] == ""
    assert f"class {LIPS}" in Path("out/index.html").read_text()
    assert f"class {LIPS}" in Path("out/close-ups/templates.js").read_text()
    (page,) = Path("out/close-ups").glob("*.html")
    (data,) = json.loads(re.search(r"const faceData = (.*);", page.read_text())[1])
    assert set("0234") <= set(data["labels"]) <= set("01234")


def test_subparts_are_related_to_the_class_that_they_lie_on(model):
    (face,) = model.find(photos.render_photo(1), [BOX])
    hierarchy = face.hierarchy
    is_present = hierarchy.presence[0] > 0.1
    columns, rows = hierarchy.positions[0, is_present].round().long().T
    expected = torch.tensor(CLASSES)[hierarchy.relations[0, is_present].argmax(1)]
    assert is_present.sum() >= 3
    assert (face.parts.labels[0, rows, columns] == expected).float().mean() > 0.6


def test_exports_match_the_model(adapted_path, model, monkeypatch):
    images = model.crop([support.render_portrait(n).image for n in range(2)], "none")
    expected = model.segment(images)
    support.run_command("export", "--ckpt_path", adapted_path, "--out=exported.ckpt")
    monkeypatch.delattr(AdaptedNetwork, "parse")  # the capsules take most of the export's time
    support.run_command("export", "--ckpt_path", adapted_path, "--out=exported.onnx")
    assert torch.equal(faceparts.load("exported.ckpt").segment(images).labels, expected.labels)
    assert str(adapted_path.parent).encode() not in Path("exported.ckpt").read_bytes()
    labels, landmarks = onnxruntime.InferenceSession("exported.onnx").run(
        ["labels", "landmarks"], {"images": images.numpy()}
    )
    assert LIPS in labels
    assert (labels == expected.labels.numpy()).mean() > 0.999
    np.testing.assert_allclose(landmarks, expected.landmarks, atol=0.02)


def test_test_scores_every_photo_of_other_data(adapted_path):
    photos.write_dataset("other", [1, 2], landmarks=True)
    support.run_command("test", "--ckpt_path", adapted_path, "--data.root=other", "--out=r.json")
    results = support.read_json("r.json")
    assert results["test_images"] == 2
    iou_by_class = results["metrics"]["mask_iou_by_class"]
    assert iou_by_class.keys() == {"7", "40", "255"}
    assert min(iou_by_class.values()) > 40
    assert 0 < results["metrics"]["nme"] < 3
    assert results["controls"]["mean_shape"]["nme"] > 0


def test_test_refuses_the_adaptation_photo(adapted_path):
    photos.write_dataset("copy", [0, 1])
    for arguments in ([], ["--data.root=copy"]):
        message = support.get_error_message("test", "--ckpt_path", adapted_path, *arguments)
        assert "trained on 1 of the images" in message


def test_fit_refuses_the_method():
    assert "faceparts adapt" in support.get_error_message("fit", "--method=hpcapsule_adapted")
