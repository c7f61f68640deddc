"""`fit`, `test` and `score`, through the real command."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from faceparts import FacesDataModule
from faceparts.io.configs import PACKAGED_CONFIG_DIRECTORY
from tests import support
from tests.support import build_tiny_arguments, get_error_message, read_csv, read_json, run_command

RECIPES = sorted(
    name
    for path in PACKAGED_CONFIG_DIRECTORY.rglob("*.yaml")
    if not (
        name := path.relative_to(PACKAGED_CONFIG_DIRECTORY).with_suffix("").as_posix()
    ).startswith(("tables", "wandb", "shipped-photos", "shipped-dense", "shipped-mvp"))
)
PART_METRICS = {
    "nme_l_5",
    "nme_l_5_hard",
    "nme_l_68",
    "nme_dl",
    "ncd",
    "foreground_iou",
    "part_iou",
}


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained("hpcapsule"), "runs/hpcapsule/first"))


@pytest.mark.parametrize("config", RECIPES)
def test_every_shipped_config_fits_and_tests(trained, config):
    output = run_command("test", "--run_dir", trained(config), "--out=results.json")
    results = read_json("results.json")
    assert (results["format"], results["dataset"], results["seed"]) == (1, "rendered", 0)
    if results["method"] in ("hpcapsule", "hpcapsule_dense", "factors", "scops"):
        assert results["metrics"].keys() >= PART_METRICS - {"ncd"}
        assert (
            0
            < results["controls"]["mask_cut"]["nme_l_5"]
            < results["controls"]["mean_shape"]["nme_l_5"]
        )
    else:
        assert len(results["metrics"]["rank1_by_yaw"]) == 9
        assert (
            results["controls"]["pixels_lda"]["rank1_mean"]
            > results["controls"]["chance"]["rank1_mean"]
        )
    assert "control" in output


def test_a_run_directory_has_the_documented_files(run):
    assert "first" in run_command("test")
    for name in (
        "config.yaml",
        "checkpoints/best.ckpt",
        "checkpoints/last.ckpt",
        "previews/parts.png",
        "previews/templates.png",
    ):
        assert (run / name).is_file()
    assert read_json(run / "results.json")["metrics"].keys() >= PART_METRICS
    rows = read_csv(run / "metrics.csv")
    assert [row["stage"] for row in rows] == ["1", "2"]
    assert all(
        rows[-1][key]
        for key in ("train/silhouette", "val/loss", "dead_capsules", "clusters/size_1")
    )


def test_a_finished_run_is_not_modified_and_differing_settings_are_named(run):
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    assert "already finished" in run_command(
        "fit", *build_tiny_arguments("hpcapsule"), "--run_dir", run
    )
    assert "already finished" in run_command("fit", "--run_dir", run)
    assert "model.parts is 3, was 5" in get_error_message(
        "fit", *build_tiny_arguments("hpcapsule"), "--run_dir", run, "--model.parts=3"
    )
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before


def test_stage_two_starts_from_a_stage_one_checkpoint(run):
    run_command(
        "fit",
        # The checkpoint sets the sizes.
        *(word for word in build_tiny_arguments("hpcapsule") if "--model." not in word),
        "--stage1_ckpt",
        run / "checkpoints/stage1.ckpt",
        "--model.parts=3",
        "--run_dir=next",
    )
    assert [(row["stage"], row["step"]) for row in read_csv("next/metrics.csv")] == [("2", "1")]


def test_flags_override_configs_which_override_the_checkpoint(run, capsys):
    Path("mine.yaml").write_text("model: {backend: reference, smoothing: 0.1}")
    with pytest.raises(SystemExit):
        support.cli.main(["test", "--model.smoothing=0.2", "--config=mine.yaml", "--print_config"])
    model = yaml.safe_load(capsys.readouterr().out)["model"]
    assert (model["smoothing"], model["backend"], model["subparts"]) == (0.2, "reference", 12)


def test_people_who_were_trained_on_are_never_scored(run):
    assert "trained on" in get_error_message("test", "--data.test_share=0.9")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("test", "no finished run"),
        ("test --run_dir nowhere", "no run or checkpoint at nowhere"),
        ("test --ckpt_path https://example.com/a.ckpt", "local path"),
        ("fit --config nowhere.yaml", "no config nowhere.yaml"),
        ("fit --data.dataset faces", "must be one of"),
        ("fit --data.dataset london", "needs --data.root"),
        ("fit --data.dataset london --data.root nowhere", "not a directory"),
        ("fit --data.root .", "needs a --data.dataset"),
        ("fit --model.subparts many", "model.subparts"),
        ("fit --model.subparts 1000000", "from 2 to 1,000"),
        ("fit --model.backend fast", "model.backend"),
        ("fit --model.nothing 1", "nothing"),
        ("fit --model.sigma .nan", "sigma"),
        ("fit --data.image_size 100000", "from 16 to 512"),
        ("fit --data.image_size 512 --data.batch_size 4096", "at most 512 images"),
        ("fit --data.image_size 50", "multiple of 16"),
        ("fit --config mvp --model.samples 1000000", "from 1 to 1,000"),
        ("fit --config baselines/dff --model.layers []", "layers is empty"),
        ("fit --trainer.max_epochs 0", "no training step"),
        ("fit --data.people 8 --data.image_size 32 --trainer.accelerator abacus", "abacus"),
        ("fit --trainer.precision 64", "float32"),
        ("predict", "required"),
        ("predict nowhere.jpg --out out", "no file or directory"),
        ("reproduce table9", "table2"),
        ("train", "no command"),
    ],
)
def test_invalid_input_is_reported_in_one_line(arguments, message):
    output = get_error_message(*arguments.split())
    assert message in output
    assert output.count("\n") == 1
    assert not Path("runs").exists()


def test_an_unlabelled_directory_trains_and_reports_the_omitted_metrics(tmp_path):
    photos = support.write_labelled_dataset(tmp_path / "faces") / "images"
    run_command(
        "fit", *build_tiny_arguments("hpcapsule"), "--data.dataset=folder", f"--data.root={photos}"
    )
    output = run_command("test")
    assert "need landmarks" in output
    assert "need masks" in output
    assert read_json(next(Path("runs/hpcapsule").glob("*/results.json")))["metrics"].keys() == {
        "ncd",
        "decisive",
        "regrouped",
        "all_connected",
        "connected",
    }


def test_other_data_get_a_results_file_of_their_own(run, tmp_path):
    run_command(
        "test",
        "--data.dataset=folder",
        "--data.root",
        support.write_labelled_dataset(tmp_path / "faces"),
    )
    assert [path.name for path in run.glob("results*")] == ["results-folder.json"]


def test_score_agrees_with_test_and_names_missing_files(tmp_path):
    root = support.write_labelled_dataset(tmp_path / "faces", people=14, side=128)
    data = ["--data.dataset=folder", f"--data.root={root}", "--data.image_size=128"]
    run_command(
        "test",
        "--ckpt_path=shipped",
        *data,
        "--data.test_share=0.2",
        "--data.val_share=0.1",
        "--out=tested.json",
    )
    run_command("predict", root, "--out=predicted", "--crop=none")
    run_command("score", "--parts=predicted", *data)
    tested, scored = read_json("tested.json"), read_json("predicted/results.json")
    assert scored["metrics"]["nme_l_5"] == pytest.approx(
        tested["metrics"]["nme_l_5_hard"], rel=0.02
    )
    assert scored["controls"].keys() == {"mean_shape", "mask_cut", "constant_map"}
    for name, values in scored["controls"].items():  # label images have no points or subparts
        assert values.items() <= tested["controls"][name].items()

    for path in (root / "images").rglob("*.png"):  # another tool's: in colour, at another size
        labels = Image.open(f"predicted/parts/{path.relative_to(root)}.png").convert("RGB")
        (target := Path("colour") / path.relative_to(root)).parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(np.asarray(labels).repeat(2, 0).repeat(2, 1)).save(target)
    run_command("score", "--parts=colour", *data)
    assert read_json("colour/results.json")["metrics"]["ncd"] == pytest.approx(
        scored["metrics"]["ncd"]
    )
    shutil.rmtree("colour/images")
    assert "lacks the labels" in get_error_message("score", "--parts=colour", *data)


def test_each_face_of_a_group_photo_is_scored_by_its_own_mask():
    Path("groups").mkdir()
    for n in range(12):
        faces = (2 * n, 128, (10, 10 + n)), (2 * n + 1, 112, (170, 30 - n))
        support.composite_faces((300, 160), *faces).save(f"groups/{n}.png")
    run_command("predict", "groups", "--out=out", "--no-gallery")
    shutil.copy("out/predictions.csv", "groups/labels.csv")
    data = "--data.dataset=folder", "--data.root=groups", "--data.image_size=128"
    run_command("test", "--ckpt_path=shipped", *data, "--out=tested.json")
    run_command("score", "--parts=out", *data)
    tested, scored = (read_json(path)["metrics"] for path in ("tested.json", "out/results.json"))
    assert scored["connected"] == tested["connected"] == 100
    assert scored["ncd"] == pytest.approx(tested["ncd"], rel=0.05)


def test_a_table_from_predict_is_labels_only_under_that_name():
    Path("faces").mkdir()
    for n in range(3):
        support.render_portrait(n).image.save(f"faces/{n}.png")
    run_command("predict", "faces", "--out=faces/out", "--no-gallery")
    for name, labelled in (("out/corrected-1.csv", False), ("labels.csv", True)):
        shutil.copy("faces/out/predictions.csv", f"faces/{name}")
        records = FacesDataModule(dataset="folder", root="faces").crops.records
        assert [record.landmarks is not None for record in records] == [labelled] * 3


def test_london_is_scored_on_jittered_crops_of_unseen_people():
    root = support.get_real_photos("london")
    run_command(
        "test",
        "--ckpt_path=shipped",
        "--data.dataset=london",
        f"--data.root={root}",
        "--data.test_share=0.02",
    )
    results = read_json("results-london.json")
    assert results["test_images"] == 2 * 16
    assert results["metrics"]["nme_l_5_hard"] < 0.6 * results["controls"]["mean_shape"]["nme_l_5"]
