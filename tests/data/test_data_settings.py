"""The DataModules validate their settings in Python, where no command-line parser does."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from faceparts import FacesDataModule, PairsDataModule
from faceparts.errors import UserError


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dataset", None),
        ("dataset", "Folder"),
        ("root", 3),
        ("subset", "vareid"),
        ("layout", "people"),
        ("crop", "Auto"),
        ("score_on", "train"),
        ("image_size", 32.0),
        ("batch_size", "8"),
        ("val_share", float("nan")),
        ("people", 3.5),
        ("fold", True),
        ("mirror", "false"),
        ("lights", "Neutral"),
        ("held_out_yaws", "15"),
    ],
)
def test_an_invalid_setting_is_rejected(name, value):
    with pytest.raises(UserError, match=rf"--data\.{name}"):
        PairsDataModule(**{name: value})


@pytest.mark.parametrize("yaws", [np.array([15, 30]), range(15, 31, 15), (15, 30)])
def test_paths_and_arrays_become_storable_values(yaws):
    data = PairsDataModule(
        dataset="folder", root=Path("faces"), batch_size=np.int64(8), held_out_yaws=yaws
    )
    assert (data.root, data.held_out_yaws) == (str(Path("faces").absolute()), [15, 30])
    assert type(data.batch_size) is int


def test_too_few_directories_for_three_splits_name_the_option():
    for index in range(12):
        Path("faces", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((16, 16), 60).save(f"faces/{'ab'[index % 2]}/{index}.png")
    settings = {"dataset": "folder", "root": "faces", "crop": "none", "image_size": 16}
    with pytest.raises(UserError, match=r"val split .* is empty.*--data\.layout any"):
        FacesDataModule(**settings).val_dataloader()
    assert len(FacesDataModule(**settings, layout="any").crops.get_row_indices("val")) == 1
