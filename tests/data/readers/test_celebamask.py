"""CelebAMask-HQ, on generated trees in both layouts."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from faceparts import FacesDataModule
from faceparts.errors import UserError

# Number, file suffix, rows and columns. The publishers' files overlap: skin lies under the others.
CLASSES = [
    (1, "skin", np.s_[2:15, 1:15]),
    (2, "nose", np.s_[7:10, 7:9]),
    (4, "l_eye", np.s_[6:7, 10:13]),
    (5, "r_eye", np.s_[6:7, 3:6]),
    (6, "l_brow", np.s_[4:5, 10:13]),
    (7, "r_brow", np.s_[4:5, 3:6]),
    (11, "u_lip", np.s_[11:12, 5:11]),
    (12, "l_lip", np.s_[12:13, 5:11]),
    (13, "hair", np.s_[0:3, 0:16]),
]
LABELS = np.zeros((16, 16), np.uint8)
for class_number, _, pixels in CLASSES:
    LABELS[pixels] = class_number


def save_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def save_photo(path):
    save_image(path, np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))


def write_merged_tree(*masks):
    for index, labels in enumerate(masks):
        save_photo(f"root/data/train/images/{index}.jpg")
        save_image(f"root/data/train/masks/{index}.png", labels)


def build_data(**settings):
    return FacesDataModule(
        dataset="celebamask", root="root", crop="none", image_size=16, **settings
    )


def load_batch(data):
    return data.crops.get_scoring_batch(np.arange(len(data.crops.records)))


def test_the_published_layout_has_celebas_partition_and_later_classes_win():
    lines = ["idx   orig_idx  orig_file"]
    for index, celeba_index in ((0, 162770), (7, 162771), (2001, 182638)):
        lines.append(f"{index}     {celeba_index}    {celeba_index + 1}.jpg")
        save_photo(f"root/CelebA-HQ-img/{index}.jpg")
        for _, name, pixels in CLASSES:
            mask = np.zeros((16, 16, 3), np.uint8)
            mask[pixels] = 255
            save_image(f"root/CelebAMask-HQ-mask-anno/{index // 2000}/{index:05d}_{name}.png", mask)
    with pytest.raises(UserError, match=r"lacks CelebA-HQ-to-CelebA-mapping\.txt"):
        build_data().prepare_data()
    Path("root/CelebA-HQ-to-CelebA-mapping.txt").write_text("\n".join(lines))
    data = build_data(subset="all")
    assert data.crops.split.tolist() == ["train", "val", "test"]
    assert (load_batch(data)["part_mask"].numpy() == LABELS).all()
    assert (len(data.part_classes), data.part_classes[13]) == (18, "hair")

    Path("root/CelebAMask-HQ-mask-anno/0/00000_hair.png").unlink()
    assert 13 not in load_batch(build_data(subset="all"))["part_mask"][0]


def test_eye_regions_are_hulls_on_a_fixed_side_of_the_image():
    swapped = np.r_[0:4, 5, 4, 7, 6, 8:19].astype(np.uint8)[LABELS]
    write_merged_tree(LABELS, swapped, LABELS, LABELS)
    data = build_data()
    expected = np.array([0, 1, 2, 0, 0, 0, 0, 0, 0, 0, 0, 5, 5, 0])[LABELS]
    expected[4:7, 3:6], expected[4:7, 10:13] = 3, 4
    assert (load_batch(data)["part_mask"].numpy() == expected).all()
    assert data.part_classes[3] == "image_left_eye_region"
    assert (data.crops.split == "test").tolist() == [False, False, True, True]


def test_the_face_mask_is_scored_and_not_trained_on():
    write_merged_tree(*[LABELS] * 4)
    data = build_data(subset="features")
    batch, data_hash = load_batch(data), data.crops.data_hash
    assert list(data.part_classes.values()) == ["skin", "nose", "eyes", "brows", "mouth"]
    assert batch["part_mask"][0, 4:7, [4, 11]].T.tolist() == [[4, 1, 3]] * 2
    assert (batch["mask"].numpy() == ((LABELS > 0) & (LABELS < 13))).all()
    foreground = data.crops.get_training_batch(np.arange(4))["foreground"]

    write_merged_tree(*[LABELS.T] * 4)
    crops = build_data(subset="features").crops
    assert crops.data_hash != data_hash
    assert (crops.get_training_batch(np.arange(4))["foreground"] == foreground).all()


def test_a_mask_with_unknown_classes_is_an_error():
    write_merged_tree(LABELS, LABELS * 10)
    with pytest.raises(UserError, match=r"1\.png has the value 130"):
        build_data().prepare_data()
