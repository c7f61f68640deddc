"""An export holds no path, and nothing that identifies a training photo or person."""

import io
from pathlib import Path

import pytest
import torch

from faceparts.training import checkpoints
from faceparts.training.export import redact_checkpoint

IMAGE_DIGEST, SIGNATURE, NAME_DIGEST = 0x1122334455667701, 0x1122334455667702, 0x1122334455667703
PHOTO_TRAINING_SET = {
    "dataset": "folder",
    "subset": None,
    "root": "/clinic/faces",
    "data_hash": "feedc0ffee12",
    "images": torch.tensor([IMAGE_DIGEST]),
    "signatures": torch.tensor([[SIGNATURE, SIGNATURE]]),
    "people": torch.tensor([NAME_DIGEST]),
}


@pytest.fixture
def checkpoint(trained):
    """A checkpoint of rendered faces that was then fine-tuned on private photos."""
    checkpoint = checkpoints.read_checkpoint(trained("mvp") / "checkpoints/best.ckpt")
    record = checkpoint["faceparts"]
    record["data"] |= {"dataset": "folder", "root": "/clinic/faces"}
    record |= {"data_hash": "feedc0ffee12", "split": "5p117ha54"}
    record["trained_on"].append(PHOTO_TRAINING_SET)
    return checkpoint


def serialize_checkpoint(checkpoint):
    stream = io.BytesIO()
    torch.save(checkpoint, stream)
    return stream.getvalue()


@pytest.mark.parametrize("keep_digests", [False, True])
def test_image_digests_are_exported_only_on_request(checkpoint, keep_digests):
    exported = redact_checkpoint(checkpoint, keep_digests=keep_digests)
    content = serialize_checkpoint(exported)
    for digest in (IMAGE_DIGEST.to_bytes(8, "little"), SIGNATURE.to_bytes(8, "little"), b"feedc0"):
        assert (digest in content) == keep_digests
    for secret in (NAME_DIGEST.to_bytes(8, "little"), b"clinic", b"5p117ha54"):
        assert secret in serialize_checkpoint(checkpoint)
        assert secret not in content
    assert exported["faceparts"]["trained_on"][0].keys() >= {"images", "people"}  # rendered


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("prior", "/clinic/prior.npy"),
        ("prior", "clinic/prior"),
        ("prior", "D:\\clinic\\prior"),
        ("prior", "~clinic"),
        ("prior", "s3://clinic"),
        ("prior", "clinic_0042.npy"),
        ("prior", "Clinic.JPG"),
        ("prior", "clinic.7z"),
        ("prior", "clinic"),
        ("priors", ["uniform", "clinic/a.npy"]),
        ("prior_dir", "clinic_7"),
        ("prior_files", ("clinic_7", "clinic_8")),
        ("dataset", "clinic.csv"),
    ],
)
def test_a_path_among_a_subclass_settings_is_omitted(checkpoint, name, value):
    Path("clinic").mkdir()
    other_settings = {
        "activation": "gelu",
        "norm": "torch.nn.GELU",
        "head": "mine.MyHead",
        "trunk": "resnet18.a1_in1k",
        "profile": "v1.5",
        "sizes": [1, 2],
    }
    checkpoint["faceparts"]["own_settings"] = other_settings | {name: value}
    exported = redact_checkpoint(checkpoint)
    assert b"clinic" not in serialize_checkpoint(exported).lower()
    assert exported["faceparts"]["own_settings"] == other_settings
    assert exported["faceparts"]["redacted_settings"].keys() == {name}


def test_a_path_among_the_data_settings_is_omitted(checkpoint):
    record = checkpoint["faceparts"]
    source = {"dataset": "mine.read", "subset": "clinic.csv"}
    record["data"] |= source
    record["trained_on"] = [PHOTO_TRAINING_SET | source]
    exported = redact_checkpoint(checkpoint)
    assert b"clinic" not in serialize_checkpoint(exported)
    assert exported["faceparts"]["data"]["dataset"] == "mine.read"


def test_builtin_settings_are_kept_whatever_the_working_directory_holds(checkpoint):
    record = checkpoint["faceparts"]
    for name in (record["model"]["view"], record["data"]["dataset"]):
        Path(name).mkdir()
    exported = redact_checkpoint(checkpoint)["faceparts"]
    assert exported["model"] == record["model"]
    assert exported["data"] == record["data"] | {"root": None}


def test_a_subclass_export_holds_no_embedding_of_a_training_identity(checkpoint):
    checkpoint["faceparts"]["class"] = "mine.Mine"
    prototypes = checkpoint["state_dict"]["identity.weight"]
    exported = redact_checkpoint(checkpoint)["state_dict"]
    assert prototypes.any()
    assert torch.equal(exported["identity.weight"], torch.zeros_like(prototypes))
    assert exported.keys() == checkpoint["state_dict"].keys()
