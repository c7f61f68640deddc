"""The `part_mask` column, from its file to the batches."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from faceparts import FacesDataModule
from faceparts.data.preprocessing.cropper import Cropper
from faceparts.data.records import Listing, Record
from faceparts.errors import UserError
from tests import support

SIDE = 128
LABELS = np.zeros((SIDE, SIDE), np.uint8)
LABELS[16:112, 24:104], LABELS[40:56, 32:64], LABELS[80:96, 48:80] = 1, 7, 3
PALETTE = np.zeros((256, 3), np.uint8)
PALETTE[[1, 3, 7]] = (255, 0, 0), (0, 0, 128), (0, 200, 0)
GREY, RGB = Image.fromarray(LABELS), Image.fromarray(PALETTE[LABELS])
COLOUR_NAMES = {1: "#000080", 2: "#00c800", 3: "#ff0000"}


def build_palette_image(labels=LABELS, palette=PALETTE):
    image = Image.fromarray(labels)
    image.putpalette(palette.tobytes())
    return image


def build_data(*part_masks, suffix="png"):
    """Writes a training photo for each mask, and one with none."""
    Path("faces/masks").mkdir(parents=True, exist_ok=True)
    rng, lines = np.random.default_rng(0), ["file,split,part_mask"]
    for index, part_mask in enumerate([*part_masks, None]):
        pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((SIDE, SIDE)).save(f"faces/{index}.jpg")
        file = f"masks/{index}.{suffix}" if part_mask else ""
        lines.append(f"{index}.jpg,{'train' if part_mask else 'val'},{file}")
        if part_mask:
            part_mask.save(f"faces/{file}")
    Path("faces/labels.csv").write_text("\n".join(lines))
    return FacesDataModule(dataset="folder", root="faces", crop="none", image_size=16, batch_size=2)


def load_part_masks(data):
    return data.crops.get_scoring_batch(data.get_part_mask_rows("train"))["part_mask"].numpy()


def test_class_numbers_are_kept_in_every_encoding():
    transparent = RGB.convert("RGBA")
    transparent.paste((9, 9, 9, 0), mask=Image.fromarray(LABELS == 0))
    sixteen_bit = Image.fromarray(LABELS.astype(np.uint16))
    widened = Image.fromarray(257 * LABELS.astype(np.uint16))
    data = build_data(GREY, build_palette_image(), widened, sixteen_bit, GREY.convert("RGB"))
    assert data.part_classes == {1: "1", 3: "3", 7: "7"}
    assert (load_part_masks(data) == LABELS[4::8, 4::8]).all()
    assert (data.crops.get_scoring_batch(np.array([5]))["part_mask"] == -1).all()
    assert build_data(transparent).part_classes == COLOUR_NAMES


def test_colours_have_one_number_in_all_files():
    without_blue = Image.fromarray(PALETTE[np.where(LABELS == 3, 1, LABELS)])
    data = build_data(without_blue, RGB, build_palette_image())
    assert data.part_classes == COLOUR_NAMES
    expected = np.array([0, 3, 0, 1, 0, 0, 0, 2])[LABELS[4::8, 4::8]]
    assert (
        load_part_masks(data) == [np.where(expected == 1, 3, expected), expected, expected]
    ).all()


def test_palettes_in_different_orders_are_matched_by_colour():
    order = np.r_[0, 3, 2, 1, 4:256].astype(np.uint8)
    data = build_data(build_palette_image(), build_palette_image(order[LABELS], PALETTE[order]))
    assert data.part_classes == COLOUR_NAMES
    np.testing.assert_array_equal(*load_part_masks(data))


def test_part_masks_do_not_reach_training_even_from_a_directory_named_masks():
    data = build_data(GREY, GREY)
    assert not any(record.mask for record in data.crops.records)
    assert not data.crops.skipped
    batches = [next(iter(loader)) for loader in (data.train_dataloader(), data.val_dataloader())]
    assert all(batch.keys() == {"image", "row", "person", "foreground"} for batch in batches)
    data_hash = data.crops.data_hash

    other = build_data(GREY.rotate(90), GREY.rotate(90))
    assert other.crops.data_hash != data_hash
    assert (load_part_masks(other) == np.rot90(LABELS)[4::8, 4::8]).all()
    assert torch.equal(next(iter(other.train_dataloader()))["foreground"], batches[0]["foreground"])


def compress_as_jpeg(image):
    image.save(stream := io.BytesIO(), "JPEG", quality=95)
    return Image.open(stream)


BAD_MASKS = {
    "is 64 x 64, but its photo is 128 x 128": GREY.resize((64, 64), Image.Resampling.NEAREST),
    "is 128 x 120": GREY.crop((0, 0, 128, 120)),
    "is empty": Image.new("L", (SIDE, SIDE)),
    "has blended or noisy": RGB.resize((256, 256), 0).transform(
        (SIDE, SIDE), Image.Transform.AFFINE, (2, 0, 1, 0, 2, 1), Image.Resampling.BILINEAR
    ),
    "has blended or noisy borders": compress_as_jpeg(
        Image.fromarray(np.roll(LABELS, (3, 3), (0, 1)) * 30)
    ),
    "has 127 classes": Image.fromarray(np.tile(np.arange(SIDE, dtype=np.uint8), (SIDE, 1))),
    "has a white background": Image.fromarray(255 - PALETTE[LABELS]),
    "must have integer class numbers": Image.fromarray(LABELS.astype(np.uint16) * 100),
    "stores class numbers, but masks/0.png stores colours": GREY,
}


@pytest.mark.parametrize("message", BAD_MASKS)
def test_a_bad_part_mask_is_an_error_that_names_it(message):
    with pytest.raises(UserError, match=rf"masks/1\.png {message}"):
        build_data(RGB, BAD_MASKS[message]).prepare_data()


def test_jpeg_and_damaged_part_masks_are_errors():
    with pytest.raises(UserError, match=r"masks/0\.jpg is a JPEG"):
        build_data(GREY, suffix="jpg").prepare_data()
    data = build_data(GREY)
    Path("faces/masks/0.png").write_bytes(b"damaged")
    with pytest.raises(UserError, match=r"masks/0\.png cannot be read"):
        data.prepare_data()


def test_the_part_mask_selects_the_face_in_a_group_photo(tmp_path):
    support.composite_faces((400, 200), (1, 180, (0, 10)), (2, 120, (260, 40))).save("a.png")

    def build_row(labelled_box):
        part_mask = Image.new("L", (400, 200))
        part_mask.paste(1, labelled_box)
        part_mask.save("parts.png")
        listing = Listing([Record("a.png", part_mask="parts.png")], tmp_path)
        return Cropper(listing, 16, 3, "auto").build_row(0)

    assert build_row((305, 90, 335, 110))["window"][0] == pytest.approx(320, abs=15)
    with pytest.raises(UserError, match=r"parts\.png labels no pixel in the crop of a\.png"):
        build_row((390, 0, 400, 10))
