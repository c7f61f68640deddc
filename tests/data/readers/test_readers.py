"""Each reader on a miniature of its native layout, and on the real sets where they are present."""

import errno
import os
from collections import Counter

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from faceparts.data import readers
from faceparts.data.datamodule import CropsDataModule
from faceparts.data.readers.layout import Selection
from faceparts.errors import UserError
from tests import support
from tests.data.preprocessing.test_prepare import build_folder_datamodule


def read_listing(dataset, root, task="parts", **options):
    return readers.read(dataset, str(root), Selection(task, **options))


def write_file(path, text=None, size=(8, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    if text is None:
        Image.new("RGB", size).save(path)
    else:
        path.write_text(text)


@pytest.mark.parametrize(
    ("dataset", "components"),
    [
        ("london", ["neutral_front/", "smiling_right_profile/"]),
        ("pointing04", ["PersonNN"]),
        ("multipie", ["001_01_01_051_07.png"]),
        ("bp4d", ["Sequences(2D+3D)", "2DFeatures"]),
        ("celeba", ["img_align_celeba", "list_landmarks_align", "list_eval"]),
        ("folder", ["images"]),
    ],
)
def test_a_wrong_root_names_every_missing_component_and_shows_the_tree(
    tmp_path, dataset, components
):
    with pytest.raises(UserError) as error:
        read_listing(dataset, tmp_path)
    missing, _, tree = str(error.value).partition("should hold:\n")
    assert all(piece in missing for piece in components)
    assert tree.count("\n") >= 1


@pytest.mark.parametrize("side", [450, 1350])
def test_london_at_either_size(tmp_path, side):
    for expression in ("neutral", "smiling"):
        for view in ("front", "left_3quarter", "left_profile", "right_3quarter", "right_profile"):
            write_file(tmp_path / f"{expression}_{view}/001_03.jpg", size=(side, side))
    write_file(
        tmp_path / "neutral_front/001_03.tem",
        "189\n" + "".join(f"{n}\t{2 * n}\n" for n in range(189)) + "3\n0 1 2\n",
    )
    listing = read_listing("london", tmp_path)
    front = listing.records[0]
    assert front.landmarks[:, 0].tolist() == [0, 1, 57, 87, 93]
    assert front.box.x + front.box.width / 2 == pytest.approx(side / 2)
    assert Counter(r.yaw for r in listing.records if not r.copy) == {0: 2, -45: 2, 45: 2}
    assert {r.yaw for r in listing.records if "left" in r.file} == {-45}
    assert listing.skipped.total() == 4


def test_pointing04(tmp_path):
    for name in ("Person03/person03146+0-30", "Person03/person03100-60+0", "Front/person03100+0+0"):
        write_file(tmp_path / f"{name}.jpg")
        write_file(tmp_path / f"{name}.txt", "name.jpg\r\n\r\nFace\r\n100\r\n80\r\n40\r\n60\r\n")
    write_file(tmp_path / "Person03/person03147+0+15.jpg")
    listing = read_listing("pointing04", tmp_path)
    assert [(r.identity, r.yaw, r.box) for r in listing.records] == [("03", 30, (73, 39.5, 54, 81))]
    assert list(listing.skipped.values()) == [1, 1, 1]


@pytest.fixture
def multipie(tmp_path):
    captures = [
        "001_01_01_051",
        "001_01_01_080",
        "001_01_01_081",
        "001_01_01_240",
        "001_01_02_051",
        "001_01_01_130",
        "201_02_01_051",
        "201_04_02_051",
    ]
    for capture in captures:
        subject, session, recording, camera = capture.split("_")
        directory = (
            f"data/session{session}/multiview/{subject}/{recording}/{camera[:2]}_{camera[2]}"
        )
        for light in (0, 7, 12):
            write_file(tmp_path / directory / f"{capture}_{light:02d}.png")
    write_file(tmp_path / "data/session01/highres/001/001_01_01_051_07.png")
    labels = tmp_path / "MPie_Labels/labels/051"
    labels.mkdir(parents=True)
    for capture, count in (("001_01_01_051", 68), ("001_01_02_051", 66), ("001_01_01_130", 39)):
        savemat(labels / f"{capture}_05_lm.mat", {"pts": np.full((count, 2), 5.0)})
    return tmp_path


def test_multipie_for_mvp(multipie):
    listing = read_listing("multipie", multipie, "views")
    neutral = [(r.identity, r.split, r.yaw) for r in listing.records if r.light == "neutral"]
    assert neutral == [
        ("001", "train", 0),
        ("001", "train", -45),
        ("001", "train", -30),
        ("201", "test", 0),
        ("201", "test", 0),
    ]
    assert len(listing.records) + listing.skipped.total() == 25
    assert listing.skipped["from an elevated camera"] == 3
    assert listing.records[0].lit_file.endswith("_07.png")
    other = read_listing("multipie", multipie, "views", neutral_light=0)
    assert all(r.file.endswith("_00.png") for r in other.records if r.light == "neutral")


def test_multipie_for_hpcapsule(multipie):
    listing = read_listing("multipie", multipie)
    assert [(r.file[-6:], len(r.landmarks)) for r in listing.records] == [
        ("07.png", 68),
        ("12.png", 68),
        ("07.png", 5),
        ("12.png", 5),
    ]
    assert (listing.records[0].landmarks == 4).all()
    assert len(listing.records) + listing.skipped.total() == 25


def test_multipie_cropped_copies(tmp_path):
    write_file(tmp_path / "001_01_01_190_07_crop_128.png")
    listing = read_listing("multipie", tmp_path, "views")
    assert listing.cropped
    assert listing.records[0].yaw == 45


def test_bp4d(tmp_path):
    for name in ("F001/T1/0000", "F001/T1/001", "F001/T1/2", "F001/T1/0010", "M002/T1/0000"):
        write_file(tmp_path / f"Sequences(2D+3D)/{name}.jpg")
    points = np.stack([np.arange(49.0), np.ones(49)], 1) + 1
    fits = [(1, points), (2, np.empty((0, 0))), (3, points), (11, points + 100)]
    (tmp_path / "2DFeatures").mkdir()
    savemat(
        tmp_path / "2DFeatures/F001_T1.mat",
        {"fit": np.array(fits, [("frame", object), ("pred", object)])},
    )
    listing = read_listing("bp4d", tmp_path, frame_step=2)
    assert [r.file[-8:] for r in listing.records] == ["0000.jpg", "0010.jpg"]
    assert [r.landmarks[:, 0].tolist() for r in listing.records] == [
        [21.5, 27.5, 13, 31, 37],
        [121.5, 127.5, 113, 131, 137],
    ]
    assert sorted(listing.skipped.values()) == [1, 1, 1]


@pytest.mark.parametrize("first", [0, 1, 2440])
def test_bp4d_in_matlab_7_3(tmp_path, first):
    frames = [tmp_path / f"Sequences(2D+3D)/F001/T1/{first + n:04d}.jpg" for n in range(3)]
    for frame in frames:
        write_file(frame)
    (tmp_path / "2DFeatures").mkdir()
    points = np.stack([np.arange(49.0), np.ones(49)]) + 1
    with h5py.File(tmp_path / "2DFeatures/F001_T1.mat", "w", userblock_size=512) as file:
        fits = [points, np.zeros(2, np.uint64), points + 100]  # the second frame was lost
        stored = [[file.create_dataset(f"#refs#/{n}", data=fit).ref] for n, fit in enumerate(fits)]
        file.create_dataset("fit/pred", data=stored, dtype=h5py.ref_dtype)
    listing = read_listing("bp4d", tmp_path, frame_step=1)
    assert [(tmp_path / r.file, *r.landmarks[2]) for r in listing.records] == [
        (frames[0], 13, 1),
        (frames[2], 113, 101),
    ]
    if first > 1:
        frames[0].unlink()
        with pytest.raises(UserError, match="matched by position"):
            read_listing("bp4d", tmp_path)
    (tmp_path / "2DFeatures/F001_T1.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    with pytest.raises(UserError, match="not a MATLAB file"):
        read_listing("bp4d", tmp_path)


@pytest.mark.parametrize("official", [False, True])
def test_celeba_and_mafl(tmp_path, official):
    img, anno, evaluation = (
        tmp_path / name if official else tmp_path for name in ("Img", "Anno", "Eval")
    )
    names = [f"00000{n}.jpg" for n in range(1, 6)]
    for name in names:
        write_file(img / "img_align_celeba" / name)
        write_file(img / "img_celeba" / name, size=(100, 100))

    def format_table(*rows):
        return "".join(f"{name}   {row}\n" for name, row in zip(names, rows, strict=True))

    for listed in ("list_landmarks_align_celeba.txt", "list_landmarks_celeba.txt"):
        write_file(
            anno / listed,
            "5\nlefteye_x lefteye_y\n" + format_table(*["1  2 3 4 5 6 7 8 9  10"] * 5),
        )
    write_file(
        anno / "list_bbox_celeba.txt",
        "5\nimage_id x_1 y_1 width height\n" + format_table("0 0 20 20", *["5 5 60 70"] * 4),
    )
    write_file(anno / "identity_CelebA.txt", format_table(1, 2, 3, 3, 4))
    write_file(evaluation / "list_eval_partition.txt", format_table(0, 1, 2, 2, 0))
    assert [r.split for r in read_listing("celeba", tmp_path).records] == [
        "train",
        "val",
        "test",
        "test",
        "train",
    ]

    write_file(tmp_path / "MAFL/training.txt", "\n".join(names[:3]))
    write_file(tmp_path / "MAFL/testing.txt", names[3])
    aligned, wild = (
        read_listing("celeba", tmp_path),
        read_listing("celeba", tmp_path, subset="wild"),
    )
    assert [(r.identity, r.split) for r in aligned.records] == [
        ("1", "train"),
        ("2", "train"),
        ("3", "test"),
    ]
    assert aligned.skipped == {"in no split list": 1, "of a person who is in the test list": 1}
    # The fifth is in neither of MAFL's lists: it is trained on, but gives the probe nothing.
    assert [(r.identity, r.split, r.landmarks is not None) for r in wild.records] == [
        ("2", "train", True),
        ("3", "test", True),
        ("4", "train", False),
    ]
    assert wild.whole_probe
    write_file(tmp_path / "MAFL/celebA_training.txt", names[1])
    assert len(read_listing("celeba", tmp_path, subset="wild").records) == 2


def test_celeba_in_the_wild_resizes_the_whole_photo(tmp_path):
    photo = Image.new("RGB", (64, 128), "white")
    photo.paste("black", (0, 0, 16, 128))
    (tmp_path / "img_celeba").mkdir()
    photo.save(tmp_path / "img_celeba/1.png")
    write_file(tmp_path / "list_landmarks_celeba.txt", "1.jpg" + " 16 64" * 5)
    write_file(tmp_path / "list_bbox_celeba.txt", "1.jpg 20 20 40 80")
    write_file(tmp_path / "list_eval_partition.txt", "1.jpg 2")
    columns = build_folder_datamodule(tmp_path, dataset="celeba", subset="wild").crops.columns
    assert (columns["image"][0, 0] < 128).sum(1).tolist() == [4] * 16
    assert columns["landmarks_5"][0, 0] == pytest.approx([16.5 / 4 - 0.5, 64.5 / 8 - 0.5])


def test_the_wild_protocol_fits_the_probe_on_all_of_mafls_training_list(tmp_path, monkeypatch):
    names = [f"{n}.jpg" for n in range(40)]
    for name in names:
        write_file(tmp_path / "img_celeba" / name)
    for listed, row in (("landmarks", " 1 2" * 5), ("bbox", " 0 0 8 8")):
        write_file(
            tmp_path / f"list_{listed}_celeba.txt", "".join(f"{name}{row}\n" for name in names)
        )
    write_file(tmp_path / "training.txt", "\n".join(names[:5]))
    write_file(tmp_path / "testing.txt", names[5])
    monkeypatch.setattr(CropsDataModule, "probe_images", 2)  # the default
    module = build_folder_datamodule(tmp_path, dataset="celeba", subset="wild", probe_images=2)
    fitted = module.test_dataloader()[0].rows
    assert {module.crops.records[row].file for row in fitted} == {
        f"img_celeba/{n}" for n in names[:5]
    }
    assert len(module.crops.get_row_indices("train", "val")) == 39


def test_kaggles_celeba(tmp_path):
    names = [f"00000{n}.jpg" for n in range(3)]
    for name in names:
        write_file(tmp_path / "img_align_celeba/img_align_celeba" / name)
    points = "".join(f"{name},1,2,3,4,5,6,7,8,9,10\r\n" for name in names)
    write_file(
        tmp_path / "list_landmarks_align_celeba.csv", f"image_id,lefteye_x,lefteye_y\r\n{points}"
    )
    partitions = "".join(f"{name},{n}\n" for n, name in enumerate(names))
    write_file(tmp_path / "list_eval_partition.csv", f"image_id,partition\n{partitions}")
    records = read_listing("celeba", tmp_path).records
    assert [(r.identity, r.split) for r in records] == [(None, s) for s in ("train", "val", "test")]
    assert records[2].file == "img_align_celeba/img_align_celeba/000002.jpg"
    assert records[2].landmarks[4].tolist() == [9, 10]


@pytest.mark.parametrize("dataset", ["folder", "300w", "multipie", "pointing04", "cfp"])
def test_a_directory_that_cannot_be_listed_is_an_error(tmp_path, monkeypatch, dataset):
    denied = str(support.write_miniature_cfp(tmp_path) / "Data/Images/003")
    scandir = os.scandir

    def scandir_or_deny(path):  # permission bits do not stop root
        if os.fspath(path) == denied:
            raise PermissionError(errno.EACCES, "Permission denied", denied)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_or_deny)
    with pytest.raises(UserError, match="Images/003: Permission denied"):
        read_listing(dataset, tmp_path)


def test_the_real_london_set():
    records = read_listing("london", support.get_real_photos("london"), "views").records
    assert (len(records), len({r.identity for r in records})) == (1020, 102)
    labelled = [r for r in records if r.landmarks is not None]
    assert len(labelled) == 102
    for record in labelled:
        assert (record.landmarks > record.box[:2]).all()
        assert (record.landmarks < np.add(record.box[:2], record.box[2:])).all()


def test_the_real_pointing04_set():
    records = read_listing("pointing04", support.get_real_photos("pointing04"), "views").records
    assert Counter(r.yaw for r in records) == dict.fromkeys(range(-90, 91, 15), 30)
