"""CFP's reader and its protocol, on a miniature of its layout."""

from pathlib import Path

import numpy as np
import pytest

from faceparts.data.pairs import PairsDataModule
from faceparts.errors import UserError
from faceparts.reproduce import plan
from tests import support
from tests.data.readers.test_readers import read_listing, write_file


def read_cfp(root, **selection):
    return read_listing("cfp", root, task="views", **selection)


@pytest.mark.parametrize("above", ["", "train/"])
def test_folds_yaws_and_pairs(tmp_path, above):
    support.write_miniature_cfp(tmp_path, above)
    for fold, tested, validated in (
        (1, {"001", "002"}, {"019", "020"}),
        (10, {"019", "020"}, {"017", "018"}),
    ):
        listing = read_cfp(tmp_path, fold=fold)
        people = {
            split: {r.identity for r in listing.records if r.split == split}
            for split in ("train", "val", "test")
        }
        assert (people["test"], people["val"], len(people["train"])) == (tested, validated, 16)
        for front, profile in listing.pairs["verification_fp"]["test"]:
            assert (Path(front).parent.name, Path(profile).parent.name) == ("frontal", "profile")
            assert {Path(front).parts[-3], Path(profile).parts[-3]} <= tested
    assert [r.yaw for r in listing.records if r.identity == "001"] == [0, 0, 90, -90]


def test_a_tilted_face_is_cropped_upright(tmp_path):
    support.write_miniature_cfp(tmp_path)
    points = np.zeros((30, 2))
    points[[18, 8]] = [10, 8], [22, 24]
    np.savetxt(tmp_path / "Data/Fiducials/001/frontal/01.txt", points, delimiter=",")
    bridge, chin = read_cfp(tmp_path).records[0].window.to_crop(points[[18, 8]] - 0.5, 64)
    assert bridge[0] == pytest.approx(31.5) == chin[0]
    assert 0 < bridge[1] < 32 < chin[1] < 64


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("Data/Images/003/profile/01.jpg", None, "003/profile/01.jpg"),
        ("Data/Fiducials/003/profile/01.txt", None, "30 rows"),
        ("Data/Fiducials/003/profile/01.txt", "0,0\n" * 30, "nose and the chin"),
        ("Protocol/Split/FP/01/same.txt", "1,999", "same.txt"),
        ("Protocol/Pair_list_P.txt", "one", "Pair_list_P"),
        ("Protocol/Pair_list_F.txt", None, "should hold"),
    ],
)
def test_a_broken_copy_is_refused(tmp_path, file, text, message):
    support.write_miniature_cfp(tmp_path)
    (tmp_path / file).unlink()
    if text:
        write_file(tmp_path / file, text)
    with pytest.raises(UserError, match=message):
        read_cfp(tmp_path)


def test_folds_share_their_crops_but_no_trained_person(tmp_path):
    root = support.write_miniature_cfp(tmp_path / "cfp")
    arguments = ["--data.dataset=cfp", f"--data.root={root}"]
    support.run_command(
        "fit", *support.build_tiny_arguments("mvp-photos"), *arguments, "--run_dir=run"
    )
    support.run_command("test", "--run_dir=run")
    results = support.read_json("run/results.json")
    assert results["metrics"].keys() >= {"verification_fp", "verification_ff"}
    assert results["controls"]["pixels_lda"].keys() >= {"verification_fp", "rank1_mean"}
    assert "trained on 2 of the people" in support.get_error_message(
        "test", "--run_dir=run", "--data.fold=2"
    )
    first, second = (PairsDataModule(dataset="cfp", root=str(root), fold=n).crops for n in (1, 2))
    assert first.directory == second.directory
    assert first.data_hash != second.data_hash


def test_the_table_averages_its_folds(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_run_command", support.run_command)  # a process each would take 20 s
    root = support.write_miniature_cfp(tmp_path / "cfp")
    write_file(
        tmp_path / "mine.yaml",
        "config: baselines/pixels\nset: {data.dataset: cfp, data.image_size: 16}\n"
        "folds: [1, 2]\ncolumns: [verification_fp]\n",
    )
    assert "folds 1, 2" in support.run_command("reproduce", "mine.yaml", f"--data.root={root}")
    assert support.read_csv("reports/mine/table.csv")[0]["seeds"] == "2"
