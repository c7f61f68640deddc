import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from faceparts.training import score
from tests import support
from tests.support import read_json

IMAGE_COUNT = 90


def write_masks(part_height, directory="masks"):
    Path(directory).mkdir(exist_ok=True)
    labels = np.zeros((8, 8), np.uint8)
    labels[:part_height] = 1
    for index in range(IMAGE_COUNT):
        Image.fromarray(labels).save(f"{directory}/{index}.png")


@pytest.fixture
def command(tmp_path):
    Path("faces").mkdir()
    write_masks(part_height=2)
    data_arguments = support.write_noise_dataset(tmp_path / "faces")
    return "score", "--parts=masks", *data_arguments, "--data.crop=none", "--data.image_size=16"


def list_results():
    return sorted(path.name for path in Path("masks").glob("results*"))


def test_results_of_replaced_masks_are_renamed(command):
    support.run_command(*command)
    support.run_command(*command)
    assert list_results() == ["results.json"]
    original = read_json("masks/results.json")
    write_masks(part_height=8)
    for path in Path("masks").glob("*.png"):
        os.utime(path, (0, 0))  # as an archive restores it
    support.run_command(*command, "--data.score_on=val")
    assert list_results() == ["results.json", "results.json.stale-1"]
    assert read_json("masks/results.json.stale-1") == original
    assert read_json("masks/results.json")["metrics"]["ncd"] > original["metrics"]["ncd"]


def test_current_results_of_other_settings_are_kept(command):
    support.run_command(*command)
    support.run_command(*command, "--data.score_on=val")
    splits = [read_json(f"masks/{name}")["scored_on"] for name in list_results()]
    assert splits == ["val", "test"]
    assert "results.json" in list_results()


def test_users_files_are_not_overwritten(command):
    Path("masks/results.json").write_text('{"mine": 1}')
    write_masks(part_height=3)
    support.run_command(*command)
    assert read_json("masks/results.json") == {"mine": 1}
    (path,) = Path("masks").glob("results-*.json")
    path.write_text(json.dumps(read_json(path) | {"comment": "mine"}))
    support.run_command(*command)
    assert read_json(f"{path}.stale-1")["comment"] == "mine"
    assert "comment" not in read_json(path)


def test_masks_replaced_during_scoring_give_no_results(command, monkeypatch):
    compute_scores = score._compute_scores

    def replace_masks_and_score(*arguments):
        write_masks(part_height=8)
        return compute_scores(*arguments)

    monkeypatch.setattr(score, "_compute_scores", replace_masks_and_score)
    assert "changed while being scored" in support.get_error_message(*command)
    assert not list_results()


def test_predictions_table_may_be_saved_in_a_windows_encoding(command):
    Path("masks/0.png").rename("masks/é.png")
    Path("masks/predictions.csv").write_bytes("file,parts\r\n0.png,é.png\r\n".encode("cp1252"))
    support.run_command(*command, "--data.test_share=0.8", "--out=test.json")
    assert read_json("test.json")["test_images"] == 72
