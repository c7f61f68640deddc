"""A checkpoint from before `--data.layout` keeps the split that it was trained on."""

from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from faceparts import FacesDataModule
from faceparts.migrations.settings import migrate_settings
from tests import support

EMOTIONS = ["happy", "sad", "angry"]

# Each layout's path of (person, image), and the `label` cell of its table, if it has one.
LAYOUTS = {
    "people": (lambda p, n: f"p{p}/{n}", None),
    "years": (lambda p, n: f"{2001 + p}/{n}", None),
    "sessions above people": (lambda p, n: f"session{n}/p{p}/0", None),
    "repeated directories": (
        lambda p, n: f"{'unknown' if p > 7 else f'p{p}'}{['', '_front', ' (2)'][n]}/{p}",
        None,
    ),
    "videos": (lambda p, n: f"data/video_{p}/{n}", None),
    "classes in splits": (
        lambda p, n: f"{'train' if p > 2 else 'test_images'}/{EMOTIONS[n]}/{p}",
        None,
    ),
    "uneven": (lambda p, n: f"people/p{p}/{n}" if p > 3 else f"holiday/{2020 + n}/{p}", None),
    "label as identity": (lambda p, n: f"subject_{p}/{n}", lambda p, n: f"g{(p + n) % 5}"),
    "label ignored": (lambda p, n: f"subject_{p}/{n}", lambda p, n: EMOTIONS[n]),
}
# The `split` and `data_hash` that the last release without `--data.layout` stored for them.
STORED_HASHES = {
    "people": ("116e8b7bc64d", "f5ed26cadcdc"),
    "years": ("fa0ddf26f882", "6f05c34f7ff3"),
    "sessions above people": ("9a2fe2799b2e", "f5ed26cadcdc"),
    "repeated directories": ("a31503a0c3bd", "ed081818f888"),
    "videos": ("728cc179a622", "09b8cf9981b2"),
    "classes in splits": ("05e3cf7de11d", "b051d9d1488e"),
    "uneven": ("d3daa6252bd6", "51fe50575e41"),
    "label as identity": ("b62b16d26693", "4b7d54d0fdc7"),
    "label ignored": ("b670ac8b5807", "a3e915edd1c5"),
}


def write_layout(name, root=Path("data")):
    get_path, get_label = LAYOUTS[name]
    rng, rows = np.random.default_rng(0), ["file,label"]
    for person, index in np.ndindex(10, 3):
        file = f"{get_path(person, index)}.bmp"
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(root / file)
        if get_label:
            rows.append(f"{file},{get_label(person, index)}")
    if get_label:
        (root / "labels.csv").write_text("\n".join(rows))
    return {"dataset": "folder", "root": str(root), "image_size": 16, "crop": "none"}


def build_record(settings, split_hash, data_hash):
    record = {"model": {}, "data": settings, "split": split_hash, "data_hash": data_hash}
    return migrate_settings(record, "hpcapsule")


@pytest.mark.parametrize("name", LAYOUTS)
def test_stored_settings_give_the_stored_split(name):
    settings, (split_hash, data_hash) = write_layout(name), STORED_HASHES[name]
    # An export has no `split`, and format 1 has no `data_hash`.
    for hashes in ((split_hash, data_hash), (None, data_hash), (split_hash, None)):
        crops = FacesDataModule(**build_record(settings, *hashes)["data"]).crops
        assert (crops.split_hash, crops.data_hash) == (split_hash, data_hash)
        assert not crops.identities_known


def test_directories_of_people_are_split_as_before():
    assert FacesDataModule(**write_layout("people")).crops.data_hash == STORED_HASHES["people"][1]


@pytest.mark.parametrize("name", ["years", "sessions above people"])
def test_a_resumed_run_adopts_the_split_and_stores_it_again(name):
    settings = write_layout(name)
    data = FacesDataModule(**settings)
    assert data.restore_split(build_record(settings, *STORED_HASHES[name]))
    assert data.crops.split_hash == STORED_HASHES[name][0]
    next_record = migrate_settings(data.describe_provenance() | {"model": {}}, "hpcapsule")
    assert FacesDataModule(**settings).restore_split(next_record)


def test_other_data_gets_the_current_reading():
    settings = write_layout("years")
    record = build_record(settings, *STORED_HASHES["videos"])
    data = FacesDataModule(**settings)
    assert not data.restore_split(record)
    assert data.layout is None
    assert FacesDataModule(**record["data"]).crops.people == [str(2001 + p) for p in range(10)]


def test_an_edited_photo_keeps_the_split_but_cannot_resume():
    settings = write_layout("years")
    record = build_record(settings, *STORED_HASHES["years"])
    Image.new("RGB", (8, 8)).save("data/2001/0.bmp")
    assert FacesDataModule(**record["data"]).crops.split_hash == record["split"]
    assert not FacesDataModule(**settings).restore_split(record)


def test_the_commands_resume_and_test_a_stored_run_on_its_split():
    layout = build_record(write_layout("years"), *STORED_HASHES["years"])["data"]["layout"]
    arguments = ["--data.dataset=folder", "--data.root=data", "--data.crop=none", "--run_dir=run"]
    support.run_command(
        "fit", *support.build_tiny_arguments("hpcapsule"), *arguments, f"--data.layout={layout}"
    )
    # Make it an unfinished run from before the setting existed.
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    del config["data"]["layout"]
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    checkpoint = torch.load("run/checkpoints/stage1.ckpt")
    del checkpoint["faceparts"]["data"]["layout"]
    torch.save(checkpoint, "run/checkpoints/last.ckpt")
    Path("run/finished.json").unlink()

    support.run_command("fit", "--run_dir=run")
    support.run_command("test", "--run_dir=run")
    results = support.read_json("run/results.json")
    assert (results["split"], results["data_hash"]) == STORED_HASHES["years"]
