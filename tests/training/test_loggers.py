"""What W&B records, read back from offline runs."""

import json
import struct
from pathlib import Path

import pytest
from wandb.proto.wandb_internal_pb2 import Record

import faceparts as package
from faceparts.training.loggers import WandbOptions
from tests import support
from tests.support import build_tiny_arguments, run_command

BLOCK_BYTES, HEADER_BYTES = 32768, 7  # a .wandb file is a LevelDB log


def read_records(path):
    data, offset, payload = path.read_bytes(), HEADER_BYTES, b""
    while offset + HEADER_BYTES <= len(data):
        if BLOCK_BYTES - offset % BLOCK_BYTES < HEADER_BYTES:
            offset += BLOCK_BYTES - offset % BLOCK_BYTES
            continue
        _, length, fragment_type = struct.unpack_from("<IHB", data, offset)
        payload += data[offset + HEADER_BYTES : offset + HEADER_BYTES + length]
        offset += HEADER_BYTES + length
        if fragment_type in (1, 4):  # a full record, or its last fragment
            yield Record.FromString(payload)
            payload = b""


def read_logged(run):
    history, config = {}, {}
    for path in sorted(Path(run).glob("wandb/offline-run-*/*.wandb")):
        for record in read_records(path):
            history |= {
                item.key or item.nested_key[0]: item.value_json for item in record.history.item
            }
            if record.run.job_type == "fit":
                config |= {
                    item.key: json.loads(item.value_json) for item in record.run.config.update
                }
    return history, config


@pytest.fixture(autouse=True)
def isolate_wandb_without_key(monkeypatch, tmp_path, working_directory):
    import wandb

    # Only the config may turn uploading on. Were it on, it would go to a closed local port.
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    yield
    wandb.teardown()


def test_an_offline_run_holds_config_losses_images_and_results():
    run_command("fit", *build_tiny_arguments("hpcapsule"), "--run_dir=run")
    run_command("test", "--run_dir=run")
    history, config = read_logged("run")
    assert (
        config["model"]["subparts"],
        config["data"]["dataset"],
        config["trainer"]["max_epochs"],
    ) == (12, "rendered", 2)
    terms = (
        "reconstruction presence concentration balance classification silhouette relation".split()
    )
    assert history.keys() >= {f"train/{term}" for term in terms}
    assert history.keys() >= {
        "stage",
        "dead_capsules",
        "clusters/size_1",
        "previews/parts",
        "previews/overlays",
    }
    assert float(history["test/nme_l_5"]) == pytest.approx(
        support.read_json("run/results.json")["metrics"]["nme_l_5"]
    )
    assert list(Path("run/wandb").rglob("*.mask.png"))


@pytest.mark.parametrize("allowed", [False, True])
def test_real_peoples_photos_are_logged_only_with_log_photos(tmp_path, allowed):
    data = [
        "--data.dataset=folder",
        "--data.root",
        support.write_labelled_dataset(tmp_path / "faces"),
    ]
    run_command(
        "fit",
        *build_tiny_arguments("hpcapsule"),
        *data,
        "--run_dir=run",
        *["--wandb.log_photos=true"] * allowed,
    )
    assert "val/loss" in read_logged("run")[0]
    assert bool(list(Path("run/wandb").rglob("*.png"))) == allowed
    assert Path("run/previews/parts.png").exists()


def test_uploading_with_no_key_is_an_error_not_a_prompt():
    assert "wandb login" in support.get_error_message(
        "fit", *build_tiny_arguments("hpcapsule"), "--config=configs/wandb.yaml"
    )


def test_no_wandb_file_holds_the_data_root(tmp_path, monkeypatch):
    (root := tmp_path / "clinic-7").mkdir()
    data = support.write_noise_dataset(root)
    monkeypatch.setattr("sys.argv", ["faceparts", "fit", *data])
    monkeypatch.setenv("WANDB_PROJECT", "my-project")
    monkeypatch.setenv("WANDB_RUN_GROUP", "my-group")
    run_command("fit", *build_tiny_arguments("mvp"), *data, "--run_dir=run")
    run_command("test", "--run_dir=run")
    files = [path for path in Path("run/wandb").rglob("*") if path.is_file()]
    assert not [path for path in files if b"clinic-7" in path.read_bytes()]
    runs = [
        r.run for p in files if p.suffix == ".wandb" for r in read_records(p) if r.HasField("run")
    ]
    assert {(run.project, run.run_group, run.host) for run in runs} == {
        ("my-project", "my-group", "")
    }


@pytest.mark.parametrize(
    ("variables", "options", "mode"),
    [
        ({}, [], "online"),
        ({"WANDB_MODE": "offline"}, [], "offline"),
        ({"WANDB_MODE": "dryrun"}, [], "offline"),
        ({}, ["--wandb.mode=offline"], "offline"),
    ],
)
def test_an_agents_run_uploads_under_the_agents_id(monkeypatch, variables, options, mode):
    import wandb

    init_arguments, init = {}, wandb.init
    monkeypatch.setattr(wandb, "login", lambda **_: True)
    monkeypatch.setattr(
        wandb, "init", lambda **k: init_arguments.update(k) or init(**k | {"mode": "offline"})
    )
    monkeypatch.delenv("WANDB_MODE")
    agent = {"WANDB_SWEEP_ID": "sweep1", "WANDB_RUN_ID": "run1", "WANDB_PROJECT": "swept"}
    for name, value in (agent | variables).items():
        monkeypatch.setenv(name, value)
    run_command("fit", *build_tiny_arguments("mvp"), *options, "--run_dir=run")
    (path,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    run = next(record.run for record in read_records(path) if record.HasField("run"))
    assert (init_arguments["mode"], run.run_id, run.sweep_id, run.project) == (
        mode,
        "run1",
        "sweep1",
        "swept",
    )
    assert "val/rank1" in read_logged("run")[0]


class WithPrior(package.MVP):
    def __init__(self, prior_file: str = "", labels: str = "", **settings):
        super().__init__(**settings)


def test_a_path_among_a_subclasss_settings_is_not_recorded():
    flags = [f"--method={__name__}.WithPrior", "--model.prior_file=/clinic/prior.npy"]
    flags += ["--model.labels=clinic.csv"]
    run_command("fit", *build_tiny_arguments("mvp"), *flags, "--run_dir=run")
    (file,) = Path("run").glob("wandb/offline-run-*/*.wandb")
    recorded = "".join(map(str, read_records(file)))
    assert "prior_file" in recorded
    assert "clinic" not in recorded


@pytest.mark.parametrize(
    "settings", [{"mode": "Online"}, {"log_photos": "false"}, {"entity": 7}, {"project": "a/b"}]
)
def test_an_invalid_wandb_option_is_refused(settings):
    with pytest.raises(package.UserError, match=f"--wandb.{next(iter(settings))} is"):
        WandbOptions(**settings)
