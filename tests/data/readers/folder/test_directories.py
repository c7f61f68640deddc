"""Which images share a split, and when their groups count as people."""

import os

import pytest

from faceparts.data import splits
from faceparts.errors import UserError

NAMES = ["Ann Lee", "Val_Kilmer", "May", "bob", "Zoë", "test"]
GRADES = ["normal", "mild", "moderate", "marked", "severe"]


def get_people(listing, files):
    """Returns the key by which each of `files` is split."""
    by_file = {record.file: splits.get_person(record) for record in listing.records}
    return [by_file[file] for file in files]


def format_labels(column, files, values):
    rows = "".join(f"{file},{value}\n" for file, value in zip(files, values, strict=True))
    return {"labels.csv": f"file,{column}\n{rows}"}


@pytest.mark.parametrize(
    "names",
    [
        NAMES,
        ["001", "002", "003"],
        ["2001", "2002", "2003"],
        ["baby_01", "baby_02", "baby_03"],
        ["male_01", "female_01", "male_02", "female_02"],
        ["happy", "sad", "angry"],
        ["Urlaub", "Hochzeit", "Ausflug"],
        ["video_01", "video_02", "video_03"],
        ["unknown", "100APPLE", "2024-05"],
    ],
)
@pytest.mark.parametrize(
    "pattern",
    ["{name}/{n}.jpg", "images/{name}/{n}.jpg", "mine/{name}/frontal/{n}.jpg", "{name}/T{n}/a.jpg"],
)
def test_a_directory_stays_in_one_split_whatever_its_name(read_folder, names, pattern):
    files = [pattern.format(name=name, n=n) for name in names for n in range(2)]
    listing = read_folder(files)
    assert get_people(listing, files) == [name for name in names for _ in range(2)]
    assert {record.identity for record in listing.records} == set(names)
    assert listing.identities_inferred


@pytest.mark.parametrize(
    ("directories", "is_identity"),
    [
        (["{}", "{}_session2"], True),
        (["{}_session1", "{} session 2"], True),
        (["{}_1", "{}_2"], False),
        (["{}", "{} (2)"], False),
        (["{}", "{} Kopie"], False),
        (["{}_vorne", "{}_links"], False),
        (["tag1_{}", "tag2_{}", "tag3_{}"], False),
        (["{0}/{0}x", "{0}/{0}y"], False),
    ],
)
def test_related_directories_share_a_split(read_folder, directories, is_identity):
    names = ["ann", "bob", "cy", "di"]
    files = [f"{directory.format(name)}/1.jpg" for name in names for directory in directories]
    listing = read_folder(files)
    assert get_people(listing, files) == [name for name in names for _ in directories]
    assert {record.identity is not None for record in listing.records} == {is_identity}


@pytest.mark.parametrize("pattern", ["{}.jpg", "data/images/{}.jpg", "{}/image.jpg"])
def test_images_are_split_individually_if_no_directory_groups_them(read_folder, pattern):
    files = [pattern.format(n) for n in range(6)]
    assert get_people(read_folder(files), files) == files


def test_images_beside_the_directories_do_not_hide_them(read_folder):
    files = [
        "cover.jpg",
        "faces/a.jpg",
        "faces/b.jpg",
        "faces/ann/1.jpg",
        "faces/ann/2.jpg",
        "faces/bob/1.jpg",
    ]
    assert get_people(read_folder(files), files) == [
        "cover.jpg",
        "faces",
        "faces",
        "ann",
        "ann",
        "bob",
    ]


def test_directories_outside_the_root_group_their_images(read_folder, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    files = [f"{elsewhere}/{name}/{n}.jpg" for name in ("ann", "bob", "cy") for n in range(2)]
    listing = read_folder(files, {"labels.csv": "\n".join(["file", *files])})
    assert get_people(listing, files) == ["ann", "ann", "bob", "bob", "cy", "cy"]


@pytest.mark.parametrize(
    "files",
    [
        [f"{top}/{n}/a.jpg" for top in ("foo", "bar", "baz") for n in range(9)],
        [
            f"2024-{month:02d}/{name}/a.jpg"
            for month in range(1, 13)
            for name in ("ann", "bob", "cy")
        ],
        [f"{top}/{top}{n}/a.jpg" for top in ("foo", "bar") for n in range(9)],
        [f"{album}/{n}.jpg" for album in ("Urlaub", "Hochzeit", "Ausflug") for n in range(10)],
        [f"session{n}/{name}.jpg" for n in range(3) for name in NAMES],
    ],
)
def test_layouts_with_two_readings_are_rejected(read_folder, files):
    with pytest.raises(UserError, match=r"may be the (people|directories).*--data\.layout person"):
        read_folder(files)


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("person", "{name}/take{n}/a.jpg"),
        ("any/person", "take{n}/{name}/a.jpg"),
        ("any/person/any/", "train/take{n}/{name}/x/a.jpg"),
    ],
)
def test_the_layout_option_states_who_is_who(read_folder, layout, pattern):
    files = [pattern.format(name=name, n=n) for name in NAMES for n in range(3)]
    listing = read_folder(files, layout=layout)
    assert get_people(listing, files) == [name for name in NAMES for _ in range(3)]
    assert all(record.identity for record in listing.records)
    assert not listing.identities_inferred


@pytest.mark.parametrize("options", [{"subset": "images"}, {"layout": "any"}, {"layout": "group"}])
def test_the_user_can_say_that_no_directory_is_a_person(read_folder, options):
    files = [f"{name}/{n}.jpg" for name in NAMES for n in range(2)]
    listing = read_folder(files, **options)
    assert {record.identity for record in listing.records} == {None}
    assert len(set(get_people(listing, files))) == (6 if "group" in options.values() else 12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "any/person"}, "needs 2 directory level"),
        ({"layout": "person", "subset": "images"}, "Remove one of the two"),
        ({"layout": "person/group"}, "at most one"),
    ],
)
def test_a_layout_that_does_not_fit_is_rejected(read_folder, options, message):
    with pytest.raises(UserError, match=message):
        read_folder(["ann/1.jpg", "bob/1.jpg"], **options)


def test_an_identity_column_takes_precedence_unless_the_layout_contradicts_it(read_folder):
    files = [f"album{n}/{name}.jpg" for n in range(3) for name in NAMES]
    listing = read_folder(files, format_labels("Subject ID", files, NAMES * 3))
    assert (get_people(listing, files), listing.identities_inferred) == (NAMES * 3, False)
    with pytest.raises(UserError, match="gives them the identities"):
        read_folder(layout="person")


@pytest.mark.parametrize("column", ["label", "class", "name", "id", "grade_id", "user"])
def test_a_column_of_classes_cannot_override_the_directories(read_folder, column):
    files = [f"subject_{person}/{n}.jpg" for person in range(10) for n in range(5)]
    with pytest.raises(UserError, match="no split keeps both apart"):
        read_folder(files, format_labels(column, files, GRADES * 10))
    listing = read_folder(layout="person")
    assert get_people(listing, files) == [file.partition("/")[0] for file in files]


@pytest.mark.parametrize(
    ("directories", "values", "expected", "is_identity"),
    [
        ("......", "aabbcc", "aabbcc", True),
        ("xxyyzz", "aabbcc", "aabbcc", True),
        ("uvwxyz", "aabbcc", "aabbcc", True),
        ("uuvwxxyz", "aaaabbcc", "aaaabbcc", False),
        ("xxxyyzz", "aabccdd", "aaaccdd", False),
    ],
)
def test_an_ambiguous_column_and_the_directories_both_stay_in_one_split(
    read_folder, directories, values, expected, is_identity
):
    files = [os.path.normpath(f"{name}/{n}.jpg") for n, name in enumerate(directories)]
    listing = read_folder(files, format_labels("label", files, values))
    assert get_people(listing, files) == list(expected)
    assert {record.identity is not None for record in listing.records} == {is_identity}
    assert listing.identities_inferred


def test_view_methods_reject_groups_that_may_hold_several_people(read_folder):
    files = [
        f"{site}/{site}{person}/{n}.jpg" for site in "abc" for person in "xy" for n in range(2)
    ]
    with pytest.raises(UserError, match="several people each"):
        read_folder(files, task="views")
    listing = read_folder(task="views", layout="any/person")
    assert [record.identity for record in listing.records] == [file[2:4] for file in files]


def test_directories_supply_the_labels_that_a_table_lacks(read_folder):
    files = [f"{split}/p{n}/{k}.jpg" for n, split in enumerate(splits.SPLITS) for k in range(2)]
    records = read_folder(files, format_labels("yaw", files, [30] * 6), task="views").records
    assert [f"{r.split}/{r.identity}" for r in records] == [file[:-6] for file in files]


@pytest.mark.parametrize(
    "directories",
    [
        ("train", "val", "test"),
        ("Training", "Validation", "Testing"),
        ("data/trainset", "data/dev", "data/testset"),
        ("train/images", "val/images", "test/images"),
        ("training", "valid_images", "testset"),
        ("train_Bilder", "valid_Fotos", "test_Daten"),
        ("zork-train", "zork-val", "zork-test"),
        ("train2017", "eval", "test2017"),
    ],
)
def test_split_directories(read_folder, directories):
    records = read_folder([f"{name}/{n}.jpg" for name in directories for n in range(2)]).records
    actual = {record.file[:-6]: (record.split, record.identity) for record in records}
    assert actual == {
        name: (split, None) for name, split in zip(directories, splits.SPLITS, strict=True)
    }


def test_a_single_split_directory_splits_nothing(read_folder):
    records = read_folder(["train/a.jpg", "train/b.jpg"]).records
    assert {record.split for record in records} == {None}


def test_a_directory_in_two_splits_is_rejected(read_folder):
    files = [f"train/{name}/1.jpg" for name in ("ann", "bob", "cy")] + ["test/Ann/2.jpg"]
    with pytest.raises(UserError, match=r"in both test and train.*--data\.layout any"):
        read_folder(files)


def test_a_broken_link_to_a_directory_is_counted(read_folder, tmp_path):
    (tmp_path / "bob").symlink_to(tmp_path / "unmounted/bob")
    assert read_folder(["ann/1.jpg"]).skipped == {"broken symbolic links": 1}
