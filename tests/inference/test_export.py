import io
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import faceparts
from tests import support


def run_onnx(path, images):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"images": images.numpy()}), strict=True))


def test_onnx_matches_the_model_at_any_batch_size(model):
    support.run_command("export", "--ckpt_path=shipped", "--out=parts.onnx")
    images = model.crop([support.render_portrait(n).image for n in range(3)], "none")
    for batch in (images[:1], images):
        outputs = run_onnx("parts.onnx", batch)
        for name, expected in vars(model.segment(batch)).items():
            if name != "labels" and expected is not None:
                np.testing.assert_allclose(outputs[name], expected, atol=1e-3)
        np.testing.assert_allclose(outputs["relations"], model.parse(batch).relations, atol=1e-3)
    assert str(support.REPOSITORY).encode() not in Path("parts.onnx").read_bytes()
    assert "exists" in support.get_error_message(
        "export", "--ckpt_path=shipped", "--out=parts.onnx"
    )


def test_onnx_keeps_epsilons_for_a_part_without_subparts():
    with tarfile.open(support.REPOSITORY / "tests/stored/format2.tar.xz") as archive:
        content = archive.extractfile("finished/hpcapsule-blended/checkpoints/best.ckpt").read()
    checkpoint = torch.load(io.BytesIO(content))
    checkpoint["state_dict"]["network.members"][:, 0] = 0
    torch.save(checkpoint, "shape.ckpt")
    support.run_command("export", "--ckpt_path=shape.ckpt", "--out=shape.onnx")
    images = torch.rand(3, 3, 32, 32)
    expected = faceparts.load("shape.ckpt").segment(images).maps
    assert expected.max() > 0.5
    np.testing.assert_allclose(run_onnx("shape.onnx", images)["maps"], expected, atol=1e-3)


def test_onnx_outputs_the_identity_and_yaw_of_mvp(trained):
    support.run_command("export", "--run_dir", trained("mvp"), "--out=mvp.onnx")
    model, images = faceparts.load(trained("mvp")), torch.rand(2, 1, 16, 16)
    outputs = run_onnx("mvp.onnx", images)
    assert outputs["identity"] == pytest.approx(model.embed(images).numpy(), abs=1e-3)
    assert outputs["yaw"] == pytest.approx(model.estimate_yaw(images).numpy(), abs=1e-2)


def test_half_precision_shrinks_the_file_and_keeps_its_points_and_probe(tested_run):
    support.run_command("export", "--run_dir", tested_run, "--out=full.ckpt")
    support.run_command("export", "--run_dir", tested_run, "--out=half.ckpt", "--half")
    assert Path("half.ckpt").stat().st_size < 0.7 * Path("full.ckpt").stat().st_size
    full, half = (faceparts.load(name) for name in ("full.ckpt", "half.ckpt"))
    image = support.render_portrait().image
    torch.testing.assert_close(
        half.segment(image).points, full.segment(image).points, atol=0.05, rtol=0
    )
    assert torch.equal(half.probe.weights, full.probe.weights)


@pytest.mark.parametrize("options", [[], ["--keep_digests"]])
def test_photo_digests_are_exported_only_on_request(options):
    support.run_command("export", "--ckpt_path=shipped", "--out=copy.ckpt", *options)
    photos = torch.load("copy.ckpt")["faceparts"]["trained_on"][0]
    assert photos["dataset"] == "fairface"
    assert ("images" in photos) == ("signatures" in photos) == bool(options)


@pytest.mark.parametrize("option", ["--half", "--keep_digests"])
def test_checkpoint_options_are_rejected_for_onnx(option):
    assert option in support.get_error_message(
        "export", "--ckpt_path=shipped", "--out=a.onnx", option
    )
