import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from faceparts.inference import gallery, summary
from tests.support import read_csv, render_portrait, run_command


def test_pagination_links_reach_every_face(monkeypatch):
    monkeypatch.setattr(gallery, "FILES_PER_PAGE", 2)
    monkeypatch.setattr(summary, "_MAX_LISTED_FAILURES", 2)
    Path("in").mkdir()
    for name in "abcde":
        render_portrait(1).image.save(f"in/{name}.png")
    for name in "bcx":
        Path(f"in/{name}.jpg").touch()
    stdout = run_command("predict", "in", "--out=out", "--crop=none")
    assert "Files: 8, faces: 5, unreadable: 3." in stdout
    page, names_by_page = Path("out/index.html"), []
    assert "And 1 more" in page.read_text()
    while page:
        html = page.read_text()
        names_by_page.append(re.findall(r"<figcaption><bdi>(\w)", html))
        links = re.findall(r'(?:href|src)="(?!data:)([^"]+)"', html)
        assert all((page.parent / link).is_file() for link in links)
        next_link = re.search(r'href="([^"]+)" rel="next"', html)
        page = next_link and page.parent / next_link[1]
    assert names_by_page == [["a", "b"], ["c", "d"], ["e"]]


@pytest.mark.parametrize(("weights", "column"), [("shipped", "parts"), ("shipped-mvp", "views")])
def test_no_gallery_gives_the_same_results_and_removes_an_earlier_gallery(weights, column):
    render_portrait(1).image.save("a.png")
    command = "predict", "a.png", "--out=out", f"--ckpt_path={weights}"
    run_command(*command)
    (full_row,) = read_csv("out/predictions.csv")
    expected_content = Path("out", column, "a.png.png").read_bytes()
    assert "faces: 1. Open out/predictions.csv" in run_command(*command, "--no-gallery")
    (row,) = read_csv("out/predictions.csv")
    assert row == full_row | {name: "" for name in ("overlay", "close_up") if name in full_row}
    assert Path("out", row[column]).read_bytes() == expected_content
    assert not any(Path("out", name).exists() for name in ("index.html", "overlays", "close-ups"))


def test_overlay_of_a_crop_is_drawn_at_any_size():
    images = {
        f"{side}.png": render_portrait(1).image.resize((side, side)) for side in (64, 128, 300)
    }
    for name, image in images.items():
        image.save(name)
    run_command("predict", *images, "--out=out", "--crop=none")
    for name, image in images.items():
        overlay = np.asarray(Image.open(f"out/overlays/{name}.jpg"), int)
        assert 0.02 < (np.abs(overlay - np.asarray(image)).max(2) > 40).mean() < 0.5
