"""Lightning's callbacks that average weights."""

import pytest
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging, WeightAveraging

import faceparts
from faceparts.methods.hpcapsule.callbacks import PseudoLabelCallback
from tests import support

WITH_FEATURE_LOSS = {"feature_weight": 0.1, "backbone": "test_resnet", "pretrained": False}


def build_trainer():
    return support.build_trainer(callbacks=[EMAWeightAveraging(use_buffers=False, decay=0.9)])


@pytest.mark.parametrize(
    ("cls", "settings", "build_data", "key"),
    [
        (faceparts.MVP, support.SMALL_MVP, support.build_pairs_data, "identity.weight"),
        (
            faceparts.HPCapsule,
            support.SMALL_CAPSULES | WITH_FEATURE_LOSS,
            support.build_faces_data,
            "objective.extra_losses.feature.basis",
        ),
    ],
)
def test_average_includes_layers_that_setup_adds(cls, settings, build_data, key):
    module, trainer = cls(**settings), build_trainer()
    trainer.fit(module, build_data())
    trainer.save_checkpoint("averaged.ckpt")
    saved = cls.load_from_checkpoint("averaged.ckpt").state_dict()[key]
    assert saved.numel()
    assert torch.equal(saved, module.state_dict()[key])


def test_val_nme_scores_the_average(monkeypatch):
    # Without the final fit of the grouping, the module ends as the last validation saw it.
    monkeypatch.setattr(PseudoLabelCallback, "on_train_end", lambda *_: None)
    module, data = faceparts.HPCapsule(**support.SMALL_CAPSULES), support.build_faces_data()
    trainer = build_trainer()
    trainer.fit(module, data)
    (repeated,) = support.build_trainer().validate(module, data, verbose=False)
    assert float(trainer.callback_metrics["val/nme"]) == pytest.approx(repeated["val/nme"])


def test_grouping_is_fitted_to_the_averaged_weights(full_keypoint_fit):
    module = faceparts.HPCapsule(**support.SMALL_CAPSULES)
    trainer = support.build_trainer(callbacks=[WeightAveraging(use_buffers=False)])
    trainer.fit(module, support.build_faces_data())
    trainer.save_checkpoint("averaged.ckpt")
    (sample,) = (c for c in trainer.callbacks if isinstance(c, PseudoLabelCallback))
    for network in (module.eval().network, faceparts.load("averaged.ckpt").network):
        expected = network.bank.compute_positions(network.encoder(sample.images).pose).mean(0)
        torch.testing.assert_close(network.aligner.mean_positions, expected)
        keypoint_weights = network.keypoints.weights.clone()
        network.fit_grouping(sample.images, sample.foreground, reinitialize=False)
        assert (network.keypoints.weights - keypoint_weights).abs().mean() < 0.005


def test_command_rejects_an_average_that_it_would_not_save():
    swa = "--trainer.callbacks+=StochasticWeightAveraging", "--trainer.callbacks.swa_lrs=0.01"
    assert "Use WeightAveraging" in support.get_error_message(
        "fit", *support.build_tiny_arguments("hpcapsule"), *swa
    )
