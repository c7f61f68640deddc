"""The parsing table, on a miniature CelebAMask-HQ of rendered faces."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from faceparts.adaptation import class_fitting
from faceparts.methods.hpcapsule.extensions.dense import features
from faceparts.reproduce import parsing_methods, specs
from tests import support

LANDMARKS_BY_CLASS = {
    2: [27, 31, 33, 35],
    4: range(42, 48),
    5: range(36, 42),
    6: range(22, 27),
    7: range(17, 22),
    11: range(48, 60),
}
COMMAND = ["reproduce", "mine.yaml", "--data.root=root", "--seeds", "0", "1", "--steps=1"]


def write_dataset(person_count):
    for directory in ("root/images", "root/masks"):
        Path(directory).mkdir(parents=True)
    for person in range(person_count):
        photo = support.render_portrait(person)
        mask = Image.fromarray((np.asarray(photo.mask) > 127).astype(np.uint8))
        for number, indices in LANDMARKS_BY_CLASS.items():
            outline = photo.landmarks[list(indices)].round().ravel().tolist()
            ImageDraw.Draw(mask).polygon(outline, number)
        photo.image.save(f"root/images/{person}.png")
        mask.save(f"root/masks/{person}.png")


def write_table(rows):
    entries = [f"{{name: {m}{n}, method: {m}, set: {{masks: {n}}}}}" for m, n in rows]
    Path("mine.yaml").write_text(f"like: parsing\nrows: [{', '.join(entries)}]")


def test_every_method_is_scored_and_a_second_report_trains_nothing(monkeypatch):
    backbone = features.NormalizedBackbone("test_vit", [0], 160).eval()
    monkeypatch.setattr(parsing_methods.FewShotMethods, "_backbone", backbone)
    monkeypatch.setattr(class_fitting, "LINEAR_FIT_CROP_COUNT", 4)
    write_dataset(6)
    rows = [row for row in specs.load_spec("parsing").rows if row.set.get("masks") in (0, 1)]
    write_table([(row.method, row.set["masks"]) for row in rows])
    report = support.run_command(*COMMAND)
    cells = support.read_csv("reports/mine/table.csv")
    means = {c["method"]: float(c["mean"]) for c in cells if c["metric"] == "mean"}
    assert len(means) == 6
    assert means["adapt1"] > max(means["constant_map1"], means["scratch1"], means["dinov2_probe1"])
    assert "3 test faces" in report
    assert Path("reports/mine/faces.png").exists()
    monkeypatch.delattr(class_fitting, "train_parser")
    assert support.run_command(*COMMAND) == report


@pytest.mark.parametrize(
    ("row", "arguments", "message"),
    [
        (("adapt", 0), [], "must be one of: parts, constant_map"),
        (("adapt", 1), ["--trainer.max_epochs=2"], "not --trainer.max_epochs"),
        (("adapt", 1), ["--data.dataset=folder"], "needs CelebAMask-HQ"),
        (("adapt", 10), [], "needs 10 masks"),
    ],
)
def test_invalid_request_is_refused(row, arguments, message):
    write_dataset(4)
    write_table([row])
    assert message in support.get_error_message(*COMMAND, *arguments)
