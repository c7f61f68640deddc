import pytest

from tests.data.preprocessing.test_copies import generate_noise_image
from tests.io.test_masks import draw_oval


def build_contents(photo, mask, draw_mask=lambda n: draw_oval(255)):
    files = {photo.format(n): generate_noise_image(n) for n in range(3)}
    return files | {mask.format(n): draw_mask(n) for n in range(3)}


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("{}.jpg", "masks/{}.jpg"),
        ("{}.jpg", "{}_mask.png"),
        ("img_{}.jpg", "mask_{}.gif"),
        ("{}.jpg", "{}.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("train_images/p{}/a.jpg", "train_seg/p{}/a.png"),
        ("{}/image.png", "{}/mask.png"),
    ],
)
def test_masks_beside_the_photos_are_their_masks(read_folder, photo, mask):
    records = read_folder(contents=build_contents(photo, mask)).records
    assert [(r.file, r.mask) for r in records] == [
        (photo.format(n), mask.format(n)) for n in range(3)
    ]


@pytest.mark.parametrize("labels", ["guessed/{}.png", "data/out/{}.png", "data/{}_skin.png"])
def test_label_images_under_another_name_are_neither_faces_nor_truth(read_folder, labels):
    listing = read_folder(contents=build_contents("data/{}.png", labels))
    assert [(r.file, r.mask) for r in listing.records] == [
        (f"data/{n}.png", None) for n in range(3)
    ]
    assert listing.skipped.total() == 3


def test_photos_of_people_in_masks_are_photos(read_folder):
    listing = read_folder(
        contents=build_contents("no_mask/{}.png", "with_mask/{}.png", generate_noise_image)
    )
    assert [record.mask for record in listing.records] == [None] * 6
