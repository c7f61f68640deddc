from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

import faceparts
from faceparts.methods.hpcapsule.schedule import TwoStageSchedule
from tests.support import SMALL_CAPSULES, build_faces_data, build_trainer


def build_schedule(total_steps):
    schedule = TwoStageSchedule(0.2, patience=2, initial_sigma=0.2, final_sigma=0.05)
    schedule.total_steps = total_steps
    return schedule


def build_stopper(at_epoch_end=True):
    """One that fires at the second validation of each stage."""
    return EarlyStopping("val/loss", 1e6, patience=1, check_on_train_epoch_end=at_epoch_end)


@pytest.mark.parametrize("at_epoch_end", [True, False])
def test_early_stopping_ends_stage_one_and_then_the_run(at_epoch_end):
    module = faceparts.HPCapsule(**SMALL_CAPSULES)
    plain_trainer = build_trainer(max_epochs=20, callbacks=build_stopper(at_epoch_end))
    plain_trainer.fit(module, build_faces_data())
    assert (module.schedule.switch_step, plain_trainer.global_step) == (8, 16)
    assert module.network.parser_trained


def test_run_resumed_from_the_epoch_of_an_early_stop_starts_stage_two():
    def fit(**options):
        module = faceparts.HPCapsule(**SMALL_CAPSULES)
        saver = ModelCheckpoint("saved", "{step}", save_top_k=-1, save_on_train_epoch_end=True)
        plain_trainer = build_trainer(
            max_epochs=20, callbacks=[build_stopper(), saver], enable_checkpointing=True
        )
        plain_trainer.fit(module, build_faces_data(), **options)
        return module.schedule.switch_step, plain_trainer.global_step

    assert fit() == fit(ckpt_path="saved/step=8.ckpt") == (8, 16)


def test_best_checkpoint_of_a_user_callback_comes_from_stage_two():
    saver = ModelCheckpoint(monitor="stage")  # by which stage 1 would always win
    plain_trainer = build_trainer(max_epochs=4, callbacks=saver, enable_checkpointing=True)
    plain_trainer.fit(faceparts.HPCapsule(**SMALL_CAPSULES), build_faces_data())
    assert torch.load(saver.best_model_path)["state_dict"]["network.parser_trained"]


def test_stage_one_ends_at_convergence_or_at_its_limit():
    def simulate(compute_validation_loss):
        schedule = build_schedule(200)
        for step in range(10, 201, 10):
            fake_trainer = SimpleNamespace(
                global_step=step,
                should_stop=False,
                sanity_checking=False,
                state=SimpleNamespace(fn="fit"),
                early_stopping_callbacks=[],
                checkpoint_callbacks=[],
                strategy=SimpleNamespace(broadcast=lambda x: x),
                callback_metrics={"val/loss": compute_validation_loss(step)},
            )
            schedule.on_train_batch_end(fake_trainer, None, None, None, 0)
            if fake_trainer.should_stop:
                return schedule.switch_step, step, schedule.compute_lr_multiplier(step - 1)
            schedule.on_validation_end(fake_trainer, None)
            schedule.on_train_batch_start(fake_trainer, None, None, 0)

    assert simulate(lambda step: -step) == (160, 200, pytest.approx(0, abs=0.01))
    assert simulate(lambda step: -min(step, 110)) == (130, 170, pytest.approx(0, abs=0.01))


def test_early_convergence_without_stage_two_never_enables_the_parser():
    module = faceparts.HPCapsule(**SMALL_CAPSULES, stage_two_share=0, patience=1)
    module.validation_step = lambda *_: module.log("val/loss", 1.0, batch_size=1)
    plain_trainer = build_trainer(max_epochs=8)
    plain_trainer.fit(module, build_faces_data())
    assert plain_trainer.global_step == 20
    assert not module.network.parser_trained


def test_without_stage_one_the_grouping_is_fitted_once_before_the_first_step(monkeypatch):
    module, steps = faceparts.HPCapsule(**SMALL_CAPSULES), []
    monkeypatch.setattr(module.network, "fit_grouping", lambda *_: steps.append(module.global_step))
    module.schedule.pretrained = True
    build_trainer(max_epochs=2).fit(module, build_faces_data())
    assert steps.count(0) == 1


def test_loss_ramp_spans_the_second_quarter():
    schedule = build_schedule(400)
    ramp = [schedule.compute_loss_ramp(step) for step in (0, 100, 150, 200, 300)]
    assert ramp == [0, 0, 0.5, 1, 1]
