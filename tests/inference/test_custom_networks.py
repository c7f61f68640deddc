"""Networks that implement only the protocols, in `predict`, `export` and the Python API."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import faceparts as package
from faceparts.inference.model import Model
from faceparts.training import checkpoints
from tests.support import composite_faces, get_error_message, read_csv, render_portrait, run_command


class MinimalSegmenter(nn.Module):
    def __init__(self, points=None):
        super().__init__()
        self.settings = SimpleNamespace(image_size=32, parts=3)
        self.head, self.points = nn.Conv2d(3, 3, 1), points
        self.batch_sizes = []

    def segment(self, images):
        self.batch_sizes.append(images.shape[0])
        points = None if self.points is None else self.points.expand(len(images), -1, -1)
        return package.Parts.from_maps(self.head(images).softmax(1), points)


class MinimalYawEstimator(nn.Module):
    settings = SimpleNamespace(image_size=32, colour=False)

    def estimate_yaw(self, images):
        return images.new_full((len(images),), 12.0)


@pytest.fixture
def use_network(monkeypatch):
    """Makes a checkpoint load as `network`, and returns the keywords that each load received."""
    checkpoint = torch.load(checkpoints.SHIPPED)
    checkpoint["faceparts"]["landmark_probe"] = None
    torch.save(checkpoint, "mine.ckpt")
    render_portrait(1).image.save("face.png")
    composite_faces((300, 200)).save("blank.png")

    def patch_loader(network):
        calls = []

        def load_network(checkpoint, **classes):
            calls.append(classes)
            return network.eval().requires_grad_(False)

        monkeypatch.setattr(checkpoints, "load_network", load_network)
        return calls

    return patch_loader


def predict(*arguments):
    run_command("predict", "--ckpt_path=mine.ckpt", "--out=out", *arguments)
    return read_csv("out/predictions.csv")


def test_class_options_reach_the_loader(use_network):
    calls = use_network(MinimalSegmenter())
    options = "--method=mine.A", "--model.encoder=mine.B", "--model.grouping=mine.C"
    predict("face.png", *options)
    run_command("export", "--ckpt_path=mine.ckpt", "--out=exported.ckpt", *options)
    expected = {"method": "mine.A", "encoder": "mine.B", "grouping": "mine.C"}
    Model("mine.ckpt", **expected)
    assert calls == [expected] * 3


def test_segmenter_without_points_or_hierarchy_runs_once(use_network):
    use_network(network := MinimalSegmenter())
    (row,) = predict("face.png")
    assert network.batch_sizes == [1]
    assert [name for name in row if name.endswith("_x")] == [
        "box_x",
        *(f"part{n}_x" for n in "123"),
    ]
    assert all(Path("out", row[name]).is_file() for name in ("parts", "overlay", "close_up"))
    (face,) = package.load("mine.ckpt").find("face.png")
    assert (face.points, face.hierarchy, face.centroids.shape) == (None, None, (3, 2))


def test_segmenter_without_points_or_hierarchy_exports_to_onnx(use_network):
    use_network(network := MinimalSegmenter())
    run_command("export", "--ckpt_path=mine.ckpt", "--out=mine.onnx")
    images = torch.rand(2, 3, 32, 32)
    maps, _ = onnxruntime.InferenceSession("mine.onnx").run(None, {"images": images.numpy()})
    np.testing.assert_allclose(maps, network.segment(images).maps, atol=1e-5)


def test_undeclared_points_get_columns_even_after_a_batch_without_faces(use_network):
    use_network(MinimalSegmenter(points=torch.full((2, 2), 15.5)))
    Path("bad.mp4").write_text("x")  # a clip is a batch of its own
    unreadable_row, row = predict("bad.mp4", "face.png")
    assert (unreadable_row["point2_y"], row["point2_y"]) == ("", "63.5")


def test_declared_points_get_columns_without_running_the_network(use_network):
    use_network(network := MinimalSegmenter())
    network.point_count = 4
    assert "point4_y" in predict("blank.png")[0]
    assert network.batch_sizes == []
    assert "point_count is 4" in get_error_message(
        "predict", "face.png", "--ckpt_path=mine.ckpt", "--out=a"
    )


def test_network_that_only_estimates_yaw(use_network):
    use_network(MinimalYawEstimator())
    (row,) = predict("face.png")
    assert (row["yaw"], row["embedding"]) == ("12.0", "")
    assert Path("out", row["views"]).is_file()
