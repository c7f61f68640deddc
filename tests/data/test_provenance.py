"""The guard against scoring a model on the people whom it was trained on."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from faceparts import FacesDataModule
from faceparts.data import splits
from faceparts.errors import UserError
from faceparts.io import checkpoints
from tests import support
from tests.support import build_tiny_arguments, get_error_message, read_csv, run_command

NAMES = [f"Name {letter}" for letter in "ABCDEFGH"]
BEST = "run/checkpoints/best.ckpt"


def write_labels(root, rows):
    lines = [",".join(rows[0]), *(",".join(row.values()) for row in rows)]
    Path(root, "labels.csv").write_text("\n".join(lines))


def get_data_arguments(root):
    return "--data.dataset=folder", f"--data.root={root}", "--data.crop=none"


def build_data(root, **settings):
    return FacesDataModule(dataset="folder", root=root, crop="none", image_size=32, **settings)


def read_training_sets(path):
    return checkpoints.read_checkpoint(Path(path))[checkpoints.KEY]["trained_on"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A directory with photos of named people in `faces`, and a run on them in `run`."""
    directory = tmp_path_factory.mktemp("private-directory")
    root = support.write_labelled_dataset(directory / "faces", people=8, images_per_person=2)
    rows = read_csv(root / "labels.csv")
    names = dict(zip(dict.fromkeys(row["identity"] for row in rows), NAMES, strict=True))
    write_labels(root, [{"file": row["file"], "identity": names[row["identity"]]} for row in rows])
    shutil.rmtree(root / "masks")
    arguments = [
        *build_tiny_arguments("hpcapsule"),
        *get_data_arguments(root),
        "--wandb.mode=disabled",
    ]
    run_command("fit", *arguments, "--run_dir", directory / "run")
    return directory


@pytest.mark.parametrize("change", ["moved", "renamed", "new names", "no identities", "re-encoded"])
def test_training_photos_are_detected_after_a_change(workspace, change):
    rows = read_csv(shutil.copytree(workspace / "faces", "moved") + "/labels.csv")
    for index, row in enumerate(rows):
        path = Path("moved", row["file"])
        if change in ("renamed", "re-encoded"):
            row["file"] = f"{index}.jpg" if change == "re-encoded" else f"{index}.png"
            Image.open(path).save(f"moved/{row['file']}", quality=95)
            path.unlink()
        if change in ("new names", "re-encoded"):
            row["identity"] = row["identity"][::-1]
        if change == "no identities":
            del row["identity"]
    write_labels("moved", rows)
    trained_on = read_training_sets(workspace / BEST)
    with pytest.raises(UserError, match="trained on"):
        build_data("moved", test_share=1).require_unseen(trained_on)
    if change in ("moved", "renamed"):
        data = build_data("moved")
        data.require_unseen(trained_on)
        assert data.can_verify_unseen(trained_on)


def test_results_claim_unseen_people_only_where_identities_are_stated(workspace):
    files = [f"{name}/{index}.png" for name in NAMES for index in range(2)]
    for file in files:  # other people, with the training people's names
        Path("others", file).parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((32, 32), 60).save(f"others/{file}")
    command = ["test", "--run_dir", workspace / "run", *get_data_arguments("others")]
    assert "unseen people" in run_command(*command, "--data.layout=person", "--out=stated.json")
    assert "people" not in run_command(*command, "--out=inferred.json").splitlines()[0]
    assert support.read_json("inferred.json")["unseen_people"] is False


@pytest.mark.parametrize(
    ("removed", "root", "expected"),
    [
        ((), "moved", True),
        (("people", "data_hash"), "moved", True),
        (("images", "signatures", "people", "data_hash"), "faces", False),
        (("images", "signatures", "data_hash"), "faces", True),
        (("images", "signatures", "data_hash"), "renamed", False),
    ],
)
def test_the_guard_reports_whether_it_can_run(workspace, removed, root, expected):
    (complete,) = read_training_sets(workspace / BEST)
    reduced = {key: value for key, value in complete.items() if key not in removed}
    path = workspace / "faces" if root == "faces" else shutil.copytree(workspace / "faces", root)
    if root == "renamed":
        rows = read_csv("renamed/labels.csv")
        write_labels(root, [row | {"identity": row["identity"][::-1]} for row in rows])
    data = build_data(path, test_share=1)
    assert data.can_verify_unseen([complete, reduced]) == expected
    assert not data.can_verify_unseen([])
    assert not data.can_verify_unseen([{"dataset": None, "subset": None, "root": None}])
    if expected:
        with pytest.raises(UserError, match="trained on"):
            data.require_unseen([reduced])
    else:
        data.require_unseen([reduced])


@pytest.mark.parametrize("option", ["--stage1_ckpt", "--ckpt_path"])
def test_a_model_inherits_the_training_sets_of_its_initial_weights(workspace, option):
    start = workspace / "run/checkpoints/stage1.ckpt"
    run_command("fit", *build_tiny_arguments("hpcapsule"), option, start, "--run_dir=next")
    arguments = [*get_data_arguments(workspace / "faces"), "--data.test_share=1"]
    assert "trained on" in get_error_message("test", "--run_dir=next", *arguments)


def save_as_format_1(workspace, people=None, **data):
    checkpoint = torch.load(workspace / BEST)
    record = checkpoint["faceparts"]
    kept = {key: record[key] for key in "version method model seed steps split".split()}
    people = record["trained_on"][0]["people"] if people is None else torch.tensor(people)
    old = {"format": 1, "people": people, "data": record["data"] | data}
    torch.save(checkpoint | {"faceparts": kept | old}, "old.ckpt")


def test_a_format_1_export_recognizes_its_data_by_the_names(workspace):
    save_as_format_1(workspace, root=None)
    arguments = [*get_data_arguments(workspace / "faces"), "--data.test_share=1"]
    assert "trained on" in get_error_message("test", "--ckpt_path=old.ckpt", *arguments)


def test_format_1_may_have_counted_each_file_as_a_person(workspace):
    rows = read_csv(workspace / "faces/labels.csv")
    save_as_format_1(workspace, [splits.hash_text(row["file"]) for row in rows[::2]])
    assert "trained on" in get_error_message("test", "--ckpt_path=old.ckpt")


@pytest.mark.parametrize("source_format", [1, 2])
def test_an_export_holds_no_name_or_path(workspace, source_format):
    save_as_format_1(workspace)
    path = Path("old.ckpt") if source_format == 1 else workspace / BEST
    run_command("export", "--ckpt_path", path, "--out=shared.ckpt")
    content = Path("shared.ckpt").read_bytes()
    digests = [splits.hash_text(name).to_bytes(8, "little") for name in NAMES]
    assert any(digest in path.read_bytes() for digest in digests)
    assert not any(secret in content for secret in [*digests, b"private-directory", b"Name A"])
