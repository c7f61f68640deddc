"""Runs the command in tests, and builds small data sets for it."""

import contextlib
import csv
import functools
import io
import itertools
import json
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import pytest
from PIL import Image

from faceparts import FacesDataModule, PairsDataModule, cli
from faceparts.data.rendered import portraits
from faceparts.io.configs import find_config, read_config
from tests.shortened import shorten_validation

REPOSITORY = Path(__file__).parent.parent
_PHOTOS = REPOSITORY.parent / "shared" / "data"

TINY_PARTS = ["--data.people=8", "--data.image_size=32", "--data.batch_size=8"]
TINY_VIEWS = [
    "--data.people=10",
    "--data.image_size=16",
    "--data.batch_size=16",
    "--data.val_share=0.3",
]
_SHORT_TRAINING = [
    "--trainer.max_epochs=2",
    "--data.steps_per_epoch=4",
    "--trainer.enable_progress_bar=false",
]
_NO_DOWNLOAD = ["--model.pretrained=false", "--model.backbone=test_resnet"]
_ARGUMENTS_BY_METHOD = {
    "hpcapsule": [
        *TINY_PARTS,
        "--model.subparts=12",
        "--model.active=6",
        "--model.width=8",
        "--model.template_size=8",
    ],
    "hpcapsule_dense": [
        *TINY_PARTS,
        "--model.pretrained=false",
        "--model.backbone=test_vit",
        "--model.backbone_layers=[0]",
        "--model.backbone_size=128",
        "--model.photos=16",
        "--model.rendered_faces=2",
        "--model.teacher_steps=4",
    ],
    "factors": [*TINY_PARTS, *_NO_DOWNLOAD, "--model.layers=[1]", "--model.input_size=32"],
    "scops": [*TINY_PARTS, *_NO_DOWNLOAD],
    "mvp": [*TINY_VIEWS, "--model.identity_units=24", "--model.reconstruction_units=24"],
    "convnet": TINY_VIEWS,
    "handcrafted": TINY_VIEWS,
}


def build_tiny_arguments(config):
    """Returns the arguments for a very short run of a packaged config."""
    settings = read_config(find_config(config))
    if settings.get("model", {}).get("backbone") and "colour" in settings["data"]:
        is_frozen = settings["model"].get("encoder") == "frozen"
        return [
            "--config",
            config,
            *_SHORT_TRAINING,
            *_NO_DOWNLOAD,
            *_ARGUMENTS_BY_METHOD[settings["method"]],
            *(["--model.backbone=test_vit2"] if is_frozen else []),
        ]
    if "init_ckpt" in settings and settings["method"] == "hpcapsule":  # which decides the sizes
        return [
            "--config",
            config,
            *_SHORT_TRAINING,
            *_NO_DOWNLOAD,
            "--data.people=8",
            "--data.batch_size=8",
        ]
    method = settings["method"]
    return ["--config", config, *_SHORT_TRAINING, *_ARGUMENTS_BY_METHOD[method]]


SMALL_CAPSULES = {"image_size": 32, "subparts": 12, "active": 6, "width": 8, "template_size": 8}
SMALL_MVP = {"image_size": 16, "identity_units": 24, "reconstruction_units": 24}


def build_faces_data(**settings):
    return FacesDataModule(people=8, image_size=32, batch_size=8, steps_per_epoch=4, **settings)


def build_pairs_data(**settings):
    small = {
        "people": 10,
        "image_size": 16,
        "batch_size": 16,
        "steps_per_epoch": 4,
        "val_share": 0.3,
    }
    return PairsDataModule(**small | settings)


def build_custom_items():
    """Returns items such as a user's Dataset yields."""
    data = build_faces_data()
    batch = data.as_floats(next(iter(data.test_dataloader()[1])))
    return [{key: batch[key][n] for key in ("image", "mask", "landmarks_5")} for n in range(32)]


def build_trainer(**options):
    """A plain, quiet Trainer."""
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return lightning.Trainer(**{"max_epochs": 2, "accelerator": "cpu"} | quiet | options)


def run_command(*arguments):
    """Runs the command in this process, and returns what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as output, shorten_validation():
        cli.main([str(argument) for argument in arguments])
    return output.getvalue()


def get_error_message(*arguments):
    """Returns the error message of a command that must fail with no traceback."""
    with (
        contextlib.redirect_stderr(io.StringIO()) as output,
        pytest.raises(SystemExit) as exit_info,
    ):
        run_command(*arguments)
    assert exit_info.value.code not in (0, None)
    assert "Traceback" not in output.getvalue()
    return output.getvalue().rpartition("faceparts: ")[2]


def start_command(*arguments, module="faceparts", **options):
    """Starts the command as a user would, with `python -m <module>`."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def get_real_photos(name):
    if not (_PHOTOS / name).is_dir():
        pytest.skip(f"the {name} photographs are not at ../shared/data/{name}")
    return _PHOTOS / name


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


@functools.cache
def render_portrait(number=0, size=128):
    """A rendered Photo of a person whom the shipped weights never saw."""
    return portraits.build_listing(people=number + 1).records[-1].render(size // 2)


def write_noise_dataset(root):
    """Writes noise that every method can train on, with no renderer, and returns its arguments."""
    rng, rows = np.random.default_rng(0), [["file", "identity", "yaw"]]
    for number in range(90):
        pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(root / f"{number}.png")
        rows.append([f"{number}.png", number // 9, 15 * (number % 9) - 60])
    with (root / "labels.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return ["--data.dataset=folder", f"--data.root={root}"]


def write_labelled_dataset(root, people=10, images_per_person=4, side=64):
    """Face crops with masks and a labels.csv of identities and 68 landmarks."""
    rows = []
    for record in portraits.build_listing(people).records:
        if int(Path(record.file).stem) < images_per_person:
            photo = record.render(side // 2)
            for directory, image in (("images", photo.image), ("masks", photo.mask)):
                (root / directory / record.file).parent.mkdir(parents=True, exist_ok=True)
                image.save(root / directory / record.file)
            files = [f"images/{record.file}", f"masks/{record.file}"]
            rows.append(
                [*files, record.identity, *np.round(photo.landmarks.ravel().astype(float), 2)]
            )
    with (root / "labels.csv").open("w", newline="") as stream:
        points = [f"{axis}{n}" for n in range(68) for axis in "xy"]
        csv.writer(stream).writerows([["file", "mask", "identity", *points], *rows])
    return root


def composite_faces(size, *faces):
    """Returns a plain image with rendered faces, each given as (person, side, top-left corner)."""
    canvas = Image.new("RGB", size, (120, 130, 140))
    for number, side, corner in faces:
        canvas.paste(render_portrait(number).image.resize((side, side)), corner)
    return canvas


def write_video(path, frames, codec="h264", degrees=0, mirrored=False, title=""):
    """At 25 frames a second, and not through the product's own writer."""
    import av

    options = {"movflags": "faststart"} if codec == "h264" else {}
    with av.open(str(path), "w", options=options) as file:
        file.metadata["title"] = title
        stream = file.add_stream(codec, 25)
        stream.codec_context.width, stream.codec_context.height = frames[0].size
        if degrees or mirrored:
            stream.set_display_rotation(degrees, hflip=mirrored)
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_image(frame)))
        file.mux(stream.encode())


def write_miniature_cfp(root, above=""):
    """CFP's layout with two people a fold, each a pattern of their own in two fronts and profiles."""
    rng, lists = np.random.default_rng(0), {"F": [], "P": []}
    for person in range(1, 21):
        pattern = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8))
        for view, number in itertools.product(("frontal", "profile"), (1, 2)):
            name = f"{person:03d}/{view}/{number:02d}"
            points = np.full((30, 2), 16.0)
            points[[18, 8, 21]] = [16, 8], [16, 24], [16 + (8 if number == 1 else -8), 16]
            image, text = (
                root / f"Data/Images/{above}{name}.jpg",
                root / f"Data/Fiducials/{name}.txt",
            )
            for path in (image, text):
                path.parent.mkdir(parents=True, exist_ok=True)
            pattern.resize((32, 32)).save(image, quality=70 + number + 10 * (view == "profile"))
            np.savetxt(text, points, delimiter=",")
            listed = lists[view[0].upper()]
            listed.append(f"{len(listed) + 1} ../Data/Images/{name}.jpg\n")
    for protocol, fold in itertools.product(("FP", "FF"), range(10)):
        (directory := root / f"Protocol/Split/{protocol}/{fold + 1:02d}").mkdir(parents=True)
        for name, pairs in (("same", [[1, 2], [4, 3]]), ("diff", [[1, 3], [4, 2]])):
            np.savetxt(directory / f"{name}.txt", np.array(pairs) + 4 * fold, "%d", ",")
    for view, listed in lists.items():
        (root / f"Protocol/Pair_list_{view}.txt").write_text("".join(listed))
    return root
