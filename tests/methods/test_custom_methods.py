"""The classes in docs/methods.md work in every command, with no edit of the package."""

import re
import sys
from pathlib import Path

import pytest
import torch

import faceparts
from faceparts.reproduce import plan
from tests import support

PAGE = support.REPOSITORY / "docs/methods.md"
COMPACT_PARTS, PAIR_MATCHING = "my_method.CompactParts", "my_views.PairMatching"
DENSE_ENCODER, ROW_GROUPING = "my_encoder.DenseEncoder", "my_grouping.RowGrouping"


@pytest.fixture(autouse=True)
def documented_modules(tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n# (\w+)\.py\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for name, source in blocks:
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    support.render_portrait(1).image.save(tmp_path / "me.jpg")
    yield
    for name, _ in blocks:
        sys.modules.pop(name, None)


def run_every_command(option, path, *fit_arguments):
    """Fits, tests, predicts and exports. Returns the results, predict's row and the exported model."""
    flag, keyword = f"--{option}={path}", option.removeprefix("model.")
    output = support.run_command("fit", *fit_arguments, flag, "--run_dir=run")
    assert f"test --run_dir run --{option} {path}`" in output
    support.run_command("test", "--run_dir=run", flag)
    support.run_command("predict", "me.jpg", "--run_dir=run", flag, "--out=out")
    support.run_command("export", "--run_dir=run", flag, "--out=shared.ckpt")

    module_name = path.partition(".")[0]
    del sys.modules[module_name]
    for command in (["test"], ["predict", "me.jpg", "--out=refused"]):
        assert f"--{option} {path}" in support.get_error_message(*command, "--run_dir=run")
    with pytest.raises(faceparts.UserError, match=path):
        faceparts.load("shared.ckpt")
    assert module_name not in sys.modules

    original, exported = (faceparts.load(s, **{keyword: path}) for s in ("run", "shared.ckpt"))
    torch.testing.assert_close(exported.network.state_dict(), original.network.state_dict())
    (row,) = support.read_csv("out/predictions.csv")
    assert row["status"] == "ok"
    return support.read_json("run/results.json"), row, exported


def test_custom_parts_method():
    training = "--trainer.max_epochs=1", "--data.steps_per_epoch=80", "--model.parts=4"
    results, row, model = run_every_command("method", COMPACT_PARTS, *support.TINY_PARTS, *training)
    assert results["checkpoint"]["class"] == COMPACT_PARTS
    assert results["metrics"]["foreground_iou"] > 60
    assert "mean_shape" in results["controls"]
    assert "part4_x" in row
    assert "part5_x" not in row
    assert "point1_x" not in row
    assert model.segment("me.jpg").maps.shape == (1, 4, 32, 32)

    onnxruntime = pytest.importorskip("onnxruntime")
    support.run_command("export", "--run_dir=run", f"--method={COMPACT_PARTS}", "--out=model.onnx")
    images = torch.rand(3, 3, 32, 32)
    (maps,) = onnxruntime.InferenceSession("model.onnx").run(["maps"], {"images": images.numpy()})
    torch.testing.assert_close(
        torch.from_numpy(maps), model.segment(images).maps, atol=1e-4, rtol=0
    )


def test_custom_views_method():
    training = "--trainer.max_epochs=1", "--data.steps_per_epoch=20", "--model.features=12"
    results, row, model = run_every_command("method", PAIR_MATCHING, *support.TINY_VIEWS, *training)
    assert 0 < results["metrics"]["rank1_mean"] <= 100
    assert row["embedding"] == "0"
    assert model.embed("me.jpg").shape == (1, 12)


def test_custom_encoder():
    results, row, model = run_every_command(
        "model.encoder", DENSE_ENCODER, *support.build_tiny_arguments("hpcapsule")
    )
    assert type(model.network.encoder).__name__ == "DenseEncoder"
    assert results["metrics"].keys() >= {"nme_l_5", "decisive"}
    assert row["point10_y"]


def test_custom_grouping():
    _, _, model = run_every_command(
        "model.grouping", ROW_GROUPING, *support.build_tiny_arguments("hpcapsule")
    )
    subparts = model.network.encode(torch.rand(1, 3, 32, 32))
    bands = model.network.compute_pseudo_labels(subparts).argmax(-1)[0]
    heights = model.network.bank.compute_positions(subparts.pose)[0, :, 1]
    assert bands[heights.argsort()].tolist() == sorted(bands.tolist())


def test_timm_trunk_trains_and_opens_with_no_class_named():
    options = "--model.trunk=test_resnet", "--model.pretrained=false", "--run_dir=run"
    support.run_command("fit", *support.build_tiny_arguments("paper/hpcapsule"), *options)
    stage_one, final = (
        faceparts.load(Path("run/checkpoints", name)).network.encoder.trunk.backbone
        for name in ("stage1.ckpt", "last.ckpt")
    )
    assert not torch.equal(next(stage_one.parameters()), next(final.parameters()))
    assert faceparts.load("run").segment("me.jpg").maps.shape == (1, 5, 32, 32)


def test_classes_can_be_passed_in_python():
    from my_encoder import DenseEncoder

    module, trainer = (
        faceparts.HPCapsule(**support.SMALL_CAPSULES, encoder=DenseEncoder),
        support.build_trainer(),
    )
    trainer.fit(module, support.build_faces_data())
    trainer.save_checkpoint("dense.ckpt")
    with pytest.raises(faceparts.UserError, match=DENSE_ENCODER):
        faceparts.HPCapsule.load_from_checkpoint("dense.ckpt")
    loaded = faceparts.HPCapsule.load_from_checkpoint("dense.ckpt", encoder=DenseEncoder)
    images = torch.rand(2, 3, 32, 32)
    assert torch.equal(loaded(images).maps, module.eval()(images).maps)


def test_table_compares_custom_classes(monkeypatch):
    run_in_subprocess, subprocess_commands = plan._run_command, []

    def run_command(name, *arguments):
        """Only one command gets a subprocess, in which it must import the user's class itself."""
        if name == "test" and any(COMPACT_PARTS in argument for argument in arguments):
            subprocess_commands.append(name)
            run_in_subprocess(name, *arguments)
        else:
            support.run_command(name, *arguments)

    monkeypatch.setattr(plan, "_run_command", run_command)
    Path("table.yaml").write_text(
        f"""
title: Custom classes
columns: {{foreground_iou: Foreground IoU}}
rows:
  - {{name: Compact, set: {{method: {COMPACT_PARTS}, model.parts: 3}}}}
  - {{name: Dense, config: hpcapsule, set: {{model.encoder: {DENSE_ENCODER}, model.subparts: 12}}}}
"""
    )
    training = "--trainer.max_epochs=1", "--data.steps_per_epoch=4"
    support.run_command("reproduce", "table.yaml", "--out=report", *support.TINY_PARTS, *training)
    (table,) = Path("report").glob("*.csv")
    assert all(name in table.read_text() for name in ("Compact", "Dense"))
    assert len(list(Path("runs").rglob("results.json"))) == 2
    assert subprocess_commands == ["test"]
