"""`faceparts predict` on photos."""

import html
import os
import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import skimage.data
from PIL import Image
from torch.nn.modules.module import register_module_forward_hook

import faceparts as package
from tests.support import get_error_message, read_csv, render_portrait, run_command

FACE_CORNERS = [(40, 60), (300, 130)]


@pytest.fixture(scope="module")
def portraits():
    return [render_portrait(number) for number in (1, 4)]


@pytest.fixture(scope="module")
def group_photo(portraits):
    image = Image.new("RGB", (480, 320), (120, 130, 140))
    for face, corner in zip(portraits, FACE_CORNERS, strict=True):
        image.paste(face.image, corner)
    return image


@pytest.fixture(autouse=True)
def input_directory(tmp_path):
    (tmp_path / "in").mkdir()


def predict(*options):
    run_command("predict", "in", "--out=out", *options)
    return read_csv("out/predictions.csv")


def read_labels(row):
    return np.asarray(Image.open(Path("out") / row["parts"]))


def test_every_face_gets_a_row_and_labels_in_photo_coordinates(group_photo, portraits):
    group_photo.save("in/group.png")
    rows = sorted(predict(), key=lambda row: float(row["box_x"]))
    assert [row["status"] for row in rows] == ["ok", "ok"]
    for row, face, (left, top) in zip(rows, portraits, FACE_CORNERS, strict=True):
        label_image, labels = Image.open(Path("out") / row["parts"]), read_labels(row)
        assert (label_image.mode, label_image.size) == ("P", group_photo.size)
        expected_mask = np.zeros((320, 480), bool)
        expected_mask[top : top + 128, left : left + 128] = np.asarray(face.mask) > 0
        assert (expected_mask & (labels > 0)).sum() / (expected_mask | (labels > 0)).sum() > 0.8
        centroid = np.argwhere(labels == 1).mean(0)[::-1]
        np.testing.assert_allclose([float(row["part1_x"]), float(row["part1_y"])], centroid, atol=1)
        x, y = (face.landmarks[[37, 44, 29, 62]] + (left, top)).round().astype(int).T
        assert labels[y, x].tolist() == [1, 2, 3, 4]  # the part order of the model card


def test_predict_runs_the_student_once(model, group_photo):
    group_photo.save("in/group.png")
    calls, network = [], model.network
    with register_module_forward_hook(lambda module, *_: calls.append(type(module))):
        predict()
    assert calls.count(type(network.student)) == 1


def test_common_file_formats_give_the_same_parts(group_photo):
    photo = group_photo.crop((0, 0, 240, 260))
    exif = Image.Exif()
    exif[274] = 6
    photo.save("in/a.png")
    photo.rotate(90, expand=True).save("in/a.JPG", exif=exif, quality=95)
    photo.convert("CMYK").save("in/cmyk.jpg", quality=95)
    photo.quantize().save("in/palette.png")
    photo.convert("RGBA").save("in/alpha.webp", quality=95)
    photo.save("in/日本 #1?%.tiff")
    photo.save("in/phone.avif", quality=95)
    photo.convert("L").save("in/grey.png")
    Image.fromarray(np.asarray(photo.convert("L")).astype(np.uint16) * 257).save("in/16-bit.png")
    for ignored_name in (".DS_Store", "._a.png", "Thumbs.db"):
        Path("in", ignored_name).write_text("x")
    rows = {row["file"]: row for row in predict()}
    assert len({row["parts"] for row in rows.values()}) == 9
    expected = read_labels(rows["a.png"])
    for name, row in rows.items():
        assert (read_labels(row) == expected)[expected > 0].mean() > 0.88, name


def test_bad_files_get_a_status_and_do_not_stop_the_run(group_photo):
    group_photo.save("in/good.jpg")
    Path("in/empty.jpg").touch()
    Path("in/half.jpg").write_bytes(Path("in/good.jpg").read_bytes()[:4000])
    Path("in/dangling.jpg").symlink_to("missing.jpg")
    Image.new("RGB", (300, 200), "grey").save("in/blank.png")
    Image.new("RGB", (1, 1)).save("in/dot.png")
    Image.new("RGB", (3000, 2)).save("in/line.png")
    Image.fromarray(skimage.data.brick()).save("in/wall.png")
    statuses = {row["file"]: row["status"] for row in predict()}
    assert statuses.pop("half.jpg").startswith("unreadable: image file is truncated")
    assert statuses.pop("dangling.jpg").startswith("unreadable: No such file")
    expected = dict.fromkeys(["blank.png", "dot.png", "line.png", "wall.png"], "no face")
    assert statuses == expected | {"good.jpg": "ok", "empty.jpg": "unreadable: empty file"}


def test_unlistable_directory_is_reported(portraits, monkeypatch):
    Path("in/private").mkdir()
    portraits[0].image.save("in/a.png")
    scandir = os.scandir

    def deny_private(path):  # permission bits would not stop root
        if str(path).endswith("private"):
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_private)
    assert "in/private" in get_error_message("predict", "in", "--out=out")


def test_no_readable_input_is_an_error_but_no_face_is_not():
    Path("in/bad.mp4").write_text("x")
    assert "bad.mp4 is unreadable: not a video" in get_error_message("predict", "in", "--out=out")
    assert read_csv("out/predictions.csv")[0]["status"].startswith("unreadable")
    Image.new("RGB", (300, 200), "grey").save("in/blank.png")
    row = predict()[1]
    assert (row["status"], row["point10_y"], row["y4"]) == ("no face", "", "")


def test_tint_is_faint_on_the_remainder_part_and_follows_the_options(group_photo):
    group_photo.save("in/group.png")

    def measure_tint(*options):
        row = predict(*options)[0]
        overlay = np.asarray(Image.open(Path("out", row["overlay"])), int)
        return [np.abs(overlay - group_photo).max(2)[read_labels(row) == part] for part in (3, 5)]

    nose, remainder = measure_tint()
    assert np.median(nose) > 30
    assert np.median(remainder) < 12
    assert (measure_tint("--opacity=0")[0] > 60).mean() > 0.05
    assert measure_tint("--opacity=0", "--no-outlines")[0].max() < 20
    assert "rest of the face" in Path("out/index.html").read_text()
    assert "--opacity" in get_error_message("predict", "in", "--out=out", "--opacity=50")


def test_file_names_are_escaped_in_the_table_and_pages(portraits):
    names = [
        "=cmd|' calc'!A0.png",
        "<img src=x onerror=alert(1)>.png",
        'a"; b.png',
        "l" * 251 + ".png",
    ]
    for name in names:
        portraits[0].image.save(Path("in", name))
    rows = predict("--crop=none")
    assert not any(cell.startswith(("=", "+", "@")) for row in rows for cell in row.values())
    assert all(Path("in", row["file"]).is_file() for row in rows)
    urls = re.findall(r'<img src="([^"]+)"', Path("out/index.html").read_text())
    assert len(urls) == 8
    assert all(Path("out", unquote(html.unescape(url))).is_file() for url in urls)
    assert not any("<img src=x" in path.read_text() for path in Path("out").rglob("*.html"))


def test_output_never_overwrites_an_input_or_is_read_as_one(portraits):
    portraits[0].image.save("in/a.png")
    for _ in range(2):
        run_command("predict", "in", "--out=in", "--crop=none")
        assert [row["file"] for row in read_csv("in/predictions.csv")] == ["a.png"]
    assert "inside an output directory" in get_error_message(
        "predict", "in/parts/a.png.png", "--out=in"
    )
    Path("mine/parts").mkdir(parents=True)
    portraits[0].image.save("mine/parts/a.png.png")
    assert "not from `predict`" in get_error_message("predict", "in", "--out=mine")


def test_equal_names_from_two_directories_get_separate_outputs(portraits):
    Path("other").mkdir()
    portraits[0].image.save("in/a.png")
    portraits[1].image.save("other/a.png")
    first, second = predict("other", "--crop=none")
    assert (first["file"], second["file"]) == ("in/a.png", "other/a.png")
    assert (read_labels(first) != read_labels(second)).any()


def test_mvp_writes_yaw_views_and_embeddings(trained, portraits):
    for index, face in enumerate(portraits):
        face.image.save(f"in/{index}.png")
    row = predict("--run_dir", trained("mvp"), "--crop=none")[1]
    model = package.load(trained("mvp"))
    embedding = np.load("out/embeddings.npy")[int(row["embedding"])]
    np.testing.assert_allclose(embedding, model.embed("in/1.png")[0], atol=1e-4)
    assert float(row["yaw"]) == pytest.approx(model.estimate_yaw("in/1.png").item(), abs=0.06)
    assert Image.open(Path("out") / row["views"]).size == (10 * 18, 18)
    assert "input, -60°, -45°" in Path("out/index.html").read_text()
