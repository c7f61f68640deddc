import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from faceparts.errors import UnavailableError
from faceparts.io.configs import read_config
from faceparts.reproduce import plan, specs
from tests import support
from tests.support import read_csv, run_command

USER_METHOD = """
import faceparts

class Mine(faceparts.MVP):
    def forward(self, images):
        return 1 * super().forward(images)
"""


def list_figures(directory="report"):
    return {path.stem for path in Path(directory).glob("*.png")}


@pytest.mark.parametrize(
    "names",
    [
        ["table1", "fig4", "fig5", "fig8"],
        ["mvp-table2", "mvp-fig1"],
        ["mvp-table1", "mvp-fig4", "mvp-fig5", "mvp-fig6"],
        ["mvp-fig3"],
    ],
    ids=str,
)
def test_packaged_reports_are_complete_and_self_contained(commands, shared_runs, names):
    for name in names:
        run_command("reproduce", name, "--out", name, shared_runs, "--seeds=0")
        page = Path(name, "index.html").read_text()
        assert 'src="data:image/png' in page
        assert not re.search(r'(src|href)="(?!data:)', page)
        assert "not run" not in page
        # After a tiny run, no part need contain the eyes.
        assert "Not tested" not in page or name == "fig8"


def test_table2_reuses_runs_names_its_data_and_skips_an_unavailable_row(
    commands, monkeypatch, tmp_path
):
    run_row = plan._run_command

    def run_without_dinov2(name, *arguments):
        if "dinov2" in arguments[0]:
            raise UnavailableError("No backbone.")
        run_row(name, *arguments)

    monkeypatch.setattr(plan, "_run_command", run_without_dinov2)
    run_command("reproduce", "table2", "--out=report")
    assert commands == ["fit", "test"] * 4
    rows = {(row["method"], row["metric"]): row for row in read_csv("report/table.csv")}
    scops_row = rows["SCOPS with our grouping", "nme_l_5"]
    (scops_results,) = Path("runs").rglob("*scops*/*/results.json")
    expected_error = support.read_json(scops_results)["metrics"]["nme_l_5"]
    assert float(scops_row["mean"]) == pytest.approx(expected_error, abs=1e-3)
    assert list(scops_row.items())[4:] == [
        ("seeds", "1"),
        ("dataset", "rendered"),
        ("published", "9.1"),
        ("published_dataset", "BP4D"),
    ]
    assert rows["DINOv2 K-means", "nme_l_5"]["mean"] == ""
    assert "DINOv2 K-means was not run. No backbone." in Path("report/table.md").read_text()
    assert r"NME$_{\mathrm{L}}$" in Path("report/table.tex").read_text()

    commands.clear()
    scops_results.with_name("finished.json").unlink()
    run_command("reproduce", "fig9")
    assert commands == ["fit"]
    test_root = support.write_labelled_dataset(tmp_path / "faces")
    run_command("reproduce", "table3", "--test_dataset=folder", f"--test_root={test_root}")
    assert commands == ["fit"] + ["test"] * 4
    assert {row["dataset"] for row in read_csv("reports/table3/table.csv")} == {"folder"}


def test_user_table_sweeps_settings_and_averages_seeds(commands):
    Path("tables").mkdir()
    Path("tables/mine.yaml").write_text("method: mvp\nmodel: {view_units: 6}")
    Path("tables/sweep.yaml").write_text("""
config: mine.yaml
seeds: [0]
rows:
  - {name: "=a|b", sweep: {model.samples: [3, 4]}}
""")
    run_command("reproduce", "tables/sweep.yaml", "--seeds", 0, 1)
    assert commands == ["fit", "test"] * 4
    all_results = [support.read_json(path) for path in Path("runs").rglob("results.json")]
    assert {results["settings"]["model"]["view_units"] for results in all_results} == {6}
    rows = [row for row in read_csv("reports/sweep/table.csv") if row["metric"] == "yaw_mae"]
    for row, sample_count in zip(rows, (3, 4), strict=True):
        first, second = (
            results["metrics"]["yaw_mae"]
            for results in all_results
            if results["settings"]["model"]["samples"] == sample_count
        )
        assert first != second
        assert (row["method"], row["seeds"]) == (f"'=a|b, model.samples={sample_count}", "2")
        assert float(row["mean"]) == pytest.approx((first + second) / 2, abs=1e-3)
        assert float(row["std"]) == pytest.approx(abs(first - second) / 2**0.5, abs=1e-3)
    assert r"=a\|b" in Path("reports/sweep/table.md").read_text()
    assert "no finished run" in support.get_error_message("test")


def test_row_trains_stage_2_from_the_same_seed_of_an_earlier_row(commands):
    second_row = "{name: B, stage1_from: A, set: {model.silhouette_size: 8}}"
    Path("mine.yaml").write_text(f"seeds: [0, 1]\nrows: [{{name: A}}, {second_row}]")
    run_command("reproduce", "mine.yaml")
    assert commands.count("fit") == 4
    configs = [read_config(path) for path in Path("runs").rglob("seed?/config.yaml")]
    sources = {
        config["seed_everything"]: Path(config["stage1_ckpt"]).parts[-3:]
        for config in configs
        if config["model"]["silhouette_size"] == 8
    }
    assert sources == {seed: (f"seed{seed}", "checkpoints", "stage1.ckpt") for seed in (0, 1)}

    Path("mine.yaml").write_text(f"rows: [{second_row}, {{name: A}}]")
    assert "must name an earlier row" in support.get_error_message("reproduce", "mine.yaml")


@pytest.mark.parametrize(
    ("like", "configs", "expected"),
    [
        ("table2", ["hpcapsule", "baselines/dff"], {"parts", "hierarchy"}),
        ("table2", ["baselines/dff"], {"parts"}),
        ("mvp-table2", ["baselines/pixels"], {"by-view"}),
        ("mvp-fig3", ["mvp", "baselines/fip"], {"convergence"}),
    ],
)
def test_figures_use_only_the_rows_that_support_them(
    commands, shared_runs, like, configs, expected
):
    rows = [{"config": config} for config in configs]
    Path("mine.yaml").write_text(f"like: {like}\nclaims: []\nseeds: [0]\nrows: {rows}")
    run_command("reproduce", "mine.yaml", "--out=report", shared_runs)
    assert all(config in Path("report/table.md").read_text() for config in configs)
    assert list_figures() == expected


@pytest.mark.parametrize(
    ("like", "config", "sizes", "expected"),
    [
        ("fig6", "hpcapsule", [32, 48], {"parts"}),
        ("mvp-fig1", "mvp", [16, 32], {"spectrum", "features"}),
    ],
)
def test_rows_of_different_image_sizes_share_a_figure(
    commands, shared_runs, like, config, sizes, expected
):
    row = {"config": config, "sweep": {"data.image_size": sizes}}
    Path("mine.yaml").write_text(f"like: {like}\nclaims: []\nrows: [{row}]")
    run_command("reproduce", "mine.yaml", "--out=report", shared_runs)
    assert all(f"{size} px" in Path("report/table.md").read_text() for size in sizes)
    assert list_figures() == expected


def test_figures_of_identity_are_skipped_for_one_scored_person(commands, tmp_path):
    Path("faces").mkdir()
    data_arguments = [*support.write_noise_dataset(tmp_path / "faces"), "--data.test_share=0.1"]
    Path("mine.yaml").write_text("""
columns: [ncd, yaw_mae, rank1_mean, recognition, identity_same_view]
rows: [{config: hpcapsule, set: {data.crop: none}}, {config: mvp}]
figures: ["importance:importance", "view_figures:features"]
""")
    run_command("reproduce", "mine.yaml", "--out=report", *data_arguments)
    assert not list_figures()
    assert {row["metric"] for row in read_csv("report/table.csv")} == {"ncd", "yaw_mae"}


def test_user_method_is_trained_tested_drawn_and_retrained_after_an_edit(commands, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("mine.py").write_text(USER_METHOD)
    Path("mine.yaml").write_text("""
rows: [{method: mine.Mine}]
figures: ["view_figures:spectrum", "part_figures:segmentations"]
""")
    run_command("reproduce", "mine.yaml", "--out=report")
    (run_directory,) = Path("runs").rglob("seed0")
    assert support.read_json(run_directory / "results.json")["checkpoint"]["class"] == "mine.Mine"
    assert list_figures() == {"spectrum"}
    run_command("reproduce", "mine.yaml", "--out=from-run", f"--run_dir={run_directory}")
    assert list_figures("from-run") == {"spectrum"}
    assert commands == ["fit", "test"]
    Path("mine.py").write_text(USER_METHOD.replace("1 *", "2 *"))
    del sys.modules["mine"]
    run_command("reproduce", "mine.yaml", "--out=report")
    assert commands == ["fit", "test"] * 2


@pytest.mark.parametrize(
    ("config_method", "model", "expected_units"),
    [("convnet", "{objective: frontal}", 10), ("mvp", "{view_units: 6}", 6)],
)
def test_user_method_inherits_model_settings_only_from_its_own_base_class(
    commands, config_method, model, expected_units
):
    Path("mine.py").write_text(USER_METHOD)
    Path("base.yaml").write_text(f"method: {config_method}\nmodel: {model}\ndata: {{zoom: 0.125}}")
    Path("mine.yaml").write_text("config: base.yaml\nrows: [{method: mine.Mine}]")
    spec = specs.load_spec("mine.yaml")
    request = SimpleNamespace(dataset=None, root=None, fit_arguments=[])
    config = plan.build_experiment(request, spec, spec.rows[0]).dump_config()
    assert (config["method"], config["data"]["zoom"]) == ("mine.Mine", 0.125)
    assert config["model"]["view_units"] == expected_units


def test_caption_names_a_control_that_no_run_has(commands, shared_runs):
    Path("mine.yaml").write_text("config: baselines/pixels\nrows: [{control: chanse}]")
    run_command("reproduce", "mine.yaml", "--out=report", shared_runs)
    caption = Path("report/table.md").read_text()
    assert "No run has the control chanse; they have pixels_lda, chance" in caption


def test_caption_mentions_std_and_published_values_only_if_present(commands):
    def create_report(rows):
        Path("mine.yaml").write_text(f"config: baselines/pixels\npublished_dataset: PIE\n{rows}")
        return run_command("reproduce", "mine.yaml")

    output = create_report("rows: [{name: A}]")
    assert "seed 0." in output
    assert "±" not in output
    assert "PIE" not in output
    output = create_report(
        "rows: [{name: A, config: baselines/pixels, published: [1]}, {name: B, seeds: [0, 1]}]"
    )
    assert commands == ["fit", "test"] * 2
    assert "seeds 0, 1. ± is" in output
    assert "run once. Published figures are on PIE." in output


def test_changed_code_or_data_invalidate_runs_and_moved_data_do_not(
    commands, monkeypatch, tmp_path
):
    package = tmp_path / "package"
    for layer in ("methods", "evaluation", "viz"):
        (package / layer).mkdir(parents=True)
        (package / layer / "a.py").write_text("x = 1")
    monkeypatch.setattr("faceparts.training.code_digests._PACKAGE_DIRECTORY", package)
    Path("mine.yaml").write_text("config: baselines/pixels")
    Path("faces").mkdir()
    support.write_noise_dataset(Path("faces"))

    def list_commands(root="moved"):
        commands.clear()
        run_command("reproduce", "mine.yaml", "--data.dataset=folder", f"--data.root={root}")
        return commands

    assert list_commands("faces") == ["fit", "test"]
    Path("faces").rename("moved")
    (package / "viz/a.py").write_text("x = 2")
    assert list_commands() == []
    for layer in ("evaluation", "methods"):  # evaluation selects best.ckpt
        (package / layer / "a.py").write_text("x = 2")
        assert list_commands() == ["fit", "test"]
    Image.effect_noise((8, 8), 50).save("moved/0.png")
    assert list_commands() == ["fit", "test"]


def test_report_from_a_users_run_trains_nothing_and_overwrites_nothing(commands, trained):
    run_directory = trained("hpcapsule")
    command = "reproduce", "fig7", "--run_dir", run_directory, "--out=report"
    run_command(*command)
    assert commands == ["test"]
    assert not list(run_directory.glob("results*"))
    assert list_figures() == {"hierarchy"}
    row_names = {row["method"] for row in read_csv("report/table.csv")}
    assert row_names >= {str(run_directory), "Control: mask cut"}
    assert "is of mvp" in support.get_error_message(
        "reproduce", "fig7", "--run_dir", trained("mvp")
    )
    Path("report/results-run1.json").write_text("mine")
    assert "not a results file" in support.get_error_message(*command)
    assert Path("report/results-run1.json").read_text() == "mine"


def test_stale_results_of_a_users_run_are_recomputed(commands, trained, monkeypatch, tmp_path):
    Path("mine.yaml").write_text("config: baselines/pixels")
    command = "reproduce", "mine.yaml", "--run_dir", trained("baselines/pixels")
    run_command(*command)
    run_command(*command)
    assert commands == ["test"]
    monkeypatch.setattr("faceparts.training.code_digests._PACKAGE_DIRECTORY", tmp_path)
    run_command(*command)
    assert commands == ["test", "test"]


def test_users_page_is_not_overwritten(commands):
    Path("index.html").write_text("mine")
    assert "not from `reproduce`" in support.get_error_message("reproduce", "fig7", "--out=.")
    assert not commands


def test_unavailable_backbone_has_its_own_exit_status():
    with pytest.raises(SystemExit) as exit_info:
        run_command(
            "fit", *support.build_tiny_arguments("baselines/dff"), "--model.pretrained=true"
        )
    assert exit_info.value.code == UnavailableError.status


def test_transfer_rejects_the_training_data_that_the_table_names(commands, tmp_path):
    root = support.write_labelled_dataset(tmp_path / "faces")
    settings = f"{{data.dataset: folder, data.root: {root}, data.people: null}}"
    Path("mine.yaml").write_text(f"config: hpcapsule\nset: {settings}\ntransfer: true")
    test_data = "--test_dataset=folder", "--test_root=faces"
    assert "both are folder" in support.get_error_message("reproduce", "mine.yaml", *test_data)
    assert not commands
    request = SimpleNamespace(name="mine", test_dataset="rendered", test_root=None)
    training_data = {"dataset": "folder", "root": str(root)}
    assert plan.build_transfer_arguments(request, training_data) == ["--data.dataset=rendered"]


CLICK_SCRIPT = """<script>
const countHighlighted = () => document.querySelectorAll(".lit").length, before = countHighlighted();
const partLabels = face.subparts.map(row => String(row[1] + 1));
const index = [...face.labels].findIndex(label => partLabels.includes(label));
const y = Math.floor(index / face.size), x = index % face.size;
const box = stage.getBoundingClientRect(), cell = box.width / face.size;
stage.onclick({ clientX: box.left + (x + 0.5) * cell, clientY: box.top + (y + 0.5) * cell });
const colours = new Set([...stage.querySelectorAll("g")].map(each => each.getAttribute("color")));
document.title = `lit ${before} then ${countHighlighted()} of ${colours.size}`;
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_explorer_highlights_a_clicked_part_in_a_browser(commands, shared_runs, tmp_path):
    run_command("reproduce", "fig7", "--out=report", shared_runs)
    page = tmp_path / "report/index.html"
    page.write_text(page.read_text().replace("</body>", f"{CLICK_SCRIPT}</body>"))
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={tmp_path}/profile",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    dom = subprocess.run(
        ["chromium", *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True
    ).stdout
    assert re.search(r"<title>lit 0 then ([1-9]\d*) of \1</title>", dom)
