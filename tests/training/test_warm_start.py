"""Starting a run from another run's checkpoint."""

from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import faceparts as package
from faceparts.training import checkpoints
from faceparts.training.run_directory import RunDirectory
from tests import support
from tests.support import build_tiny_arguments, get_error_message, run_command
from tests.training.interruptions import assert_same_run, run_until_disk_full

FOUR_EPOCHS = "--trainer.max_epochs=4"


class HPCapsuleWithHead(package.HPCapsule):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.head = torch.nn.Linear(2, 2)


def get_last_path(run):
    return Path(run) / "checkpoints/last.ckpt"


@pytest.mark.parametrize("config", ["hpcapsule", "mvp"])
def test_the_checkpoints_method_and_settings_override_the_recipe(trained, config):
    start = get_last_path(trained(config))
    run_command("fit", f"--ckpt_path={start}", FOUR_EPOCHS, "--data.batch_size=4")
    (run,) = Path("runs", config).iterdir()
    before, after = (
        checkpoints.read_checkpoint(path)["faceparts"] for path in (start, get_last_path(run))
    )
    assert after["model"] == before["model"]
    assert after["data"] == before["data"] | {"batch_size": 4}
    assert after["steps"] == 16


def test_a_new_learning_rate_replaces_the_checkpoints(trained):
    start = get_last_path(trained("mvp"))
    max_change = {}
    for rate in (1e-9, 1e-3):
        run = f"--run_dir={rate}"
        run_command(
            "fit", f"--ckpt_path={start}", FOUR_EPOCHS, f"--model.learning_rate={rate}", run
        )
        old, new = (
            checkpoints.read_checkpoint(path)["state_dict"]["network.decoder.to_image.weight"]
            for path in (start, get_last_path(str(rate)))
        )
        max_change[rate] = (new - old).abs().max()
    assert max_change[1e-9] < 1e-7 < 1e-4 < max_change[1e-3]


def test_a_continued_run_records_its_start_and_resumes_exactly(trained):
    baseline = ["fit", *build_tiny_arguments("mvp"), FOUR_EPOCHS]
    continued = [
        *baseline,
        f"--ckpt_path={get_last_path(trained('mvp'))}",
        "--model.learning_rate=0.001",
    ]
    run_command(*continued, "--run_dir=uninterrupted")
    for epoch in (1, 2):  # before it has a checkpoint of its own, and after
        run_until_disk_full([*continued, f"--run_dir=resumed{epoch}"], epoch)
        run_command("fit", f"--run_dir=resumed{epoch}")
        assert_same_run("uninterrupted", f"resumed{epoch}")
    run_command(
        *baseline, "--model.learning_rate=0.001", "--seed_everything=1", "--run_dir=baseline"
    )
    assert "continued_from" in run_command("compare", "uninterrupted", "baseline")
    run_command("test", "--config=uninterrupted/config.yaml", "--run_dir=uninterrupted")


def test_naming_a_runs_own_checkpoint_resumes_it():
    command = ["fit", *build_tiny_arguments("mvp"), "--run_dir=run"]
    run_until_disk_full(command, 2)
    run_command(*command, f"--ckpt_path={get_last_path('run')}")
    assert RunDirectory(Path("run")).is_finished


@pytest.mark.parametrize(
    ("config", "change", "cause"),
    [
        ("hpcapsule", "--model.optimiser=adam", "parameter groups"),
        ("hpcapsule", f"--method={__name__}.HPCapsuleWithHead", "only the module has head."),
        ("mvp", "--data.people=14", "identity.weight has shape"),
    ],
)
def test_a_module_that_does_not_match_the_checkpoint_is_refused(trained, config, change, cause):
    start = f"--ckpt_path={get_last_path(trained(config))}"
    message = get_error_message("fit", start, FOUR_EPOCHS, change)
    assert "cannot be continued" in message
    assert cause in message


def test_a_subclasss_checkpoint_is_not_continued_without_its_class():
    trainer = support.build_trainer(max_epochs=1)
    trainer.fit(HPCapsuleWithHead(**support.SMALL_CAPSULES), support.build_faces_data())
    trainer.save_checkpoint("mine.ckpt")
    for recipe in ([], build_tiny_arguments("hpcapsule")):
        assert f"--method {__name__}.HPCapsuleWithHead" in get_error_message(
            "fit", "--ckpt_path=mine.ckpt", *recipe
        )


def test_template_scale_follows_the_weights_and_an_untrained_tpm_is_refused():
    options = "--model.template_scale=0.4", "--model.relations=kmeans"
    run_command("fit", *build_tiny_arguments("hpcapsule"), *options, "--run_dir=first")
    run_command(
        "fit",
        *build_tiny_arguments("hpcapsule"),
        f"--stage1_ckpt={get_last_path('first')}",
        "--run_dir=next",
    )
    assert package.load("next").network.settings.template_scale == 0.4
    assert "no TPM" in get_error_message("test", "--run_dir=first", "--model.relations=tpm")


def test_a_checkpoint_from_a_custom_loader_needs_a_dataset():
    trainer = support.build_trainer(max_epochs=1)
    trainer.fit(
        package.HPCapsule(**support.SMALL_CAPSULES), DataLoader(support.build_custom_items(), 8)
    )
    trainer.save_checkpoint("mine.ckpt")
    assert "--data.dataset" in get_error_message("fit", "--ckpt_path=mine.ckpt", FOUR_EPOCHS)


@pytest.mark.parametrize("steps", [2, 9])
def test_epochs_of_another_length_need_a_budget_in_steps(trained, steps):
    start = f"--ckpt_path={get_last_path(trained('hpcapsule'))}", f"--data.steps_per_epoch={steps}"
    assert "max_steps N" in get_error_message("fit", *start, FOUR_EPOCHS, "--run_dir=run")
    run_command("fit", *start, "--trainer.max_steps=15", "--trainer.max_epochs=-1", "--run_dir=run")
    checkpoint = checkpoints.read_checkpoint(get_last_path("run"))
    assert checkpoint["faceparts"]["steps"] == 15
    assert checkpoint["state_dict"]["network.parser_trained"]


def test_a_checkpoint_from_within_an_epoch_is_continued_to_the_budget():
    callback = ModelCheckpoint("saved", "{step}", every_n_train_steps=3, save_top_k=-1)
    trainer = support.build_trainer(callbacks=[callback], enable_checkpointing=True)
    trainer.fit(package.MVP(**support.SMALL_MVP), support.build_pairs_data())
    run_command("fit", "--ckpt_path=saved/step=6.ckpt", FOUR_EPOCHS, "--run_dir=run")
    assert support.read_json("run/finished.json") == {"steps": 16}


def test_a_new_start_checkpoint_overrides_the_one_in_another_runs_config(trained):
    start = get_last_path(trained("hpcapsule"))
    run_command("fit", f"--ckpt_path={start}", FOUR_EPOCHS, "--run_dir=first")
    run_command("fit", "--config=first/config.yaml", f"--stage1_ckpt={start}", "--run_dir=next")
    assert support.read_json("next/finished.json") == {"steps": 4}  # stage 2 alone
