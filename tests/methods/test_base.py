"""The modules under a plain Trainer, as a researcher uses them."""

import itertools
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

import faceparts
from faceparts.methods import METHODS
from tests import stored, support
from tests.support import (
    SMALL_CAPSULES,
    SMALL_MVP,
    build_custom_items,
    build_faces_data,
    build_pairs_data,
    build_trainer,
)


def test_fit_validate_test_save_and_predict_under_a_default_trainer():
    module, data = faceparts.HPCapsule(parts=6, **SMALL_CAPSULES), build_faces_data()
    plain_trainer = lightning.Trainer(max_epochs=4, accelerator="cpu")
    plain_trainer.fit(module, data)
    assert module.stage == 2
    assert plain_trainer.validate(module, data)[0].keys() >= {"val/loss", "val/silhouette"}
    assert plain_trainer.test(module, data)[0].keys() >= {
        "test/nme_l_5",
        "control/mean_shape/nme_l_5",
    }
    plain_trainer.save_checkpoint("saved.ckpt")

    images = torch.rand(2, 3, 32, 32)
    loaded = faceparts.HPCapsule.load_from_checkpoint("saved.ckpt")
    assert loaded.hparams.parts == 6
    expected = module.eval()(images).maps
    assert torch.equal(loaded(images).maps, expected)
    torch.testing.assert_close(faceparts.load("saved.ckpt").segment(images).maps, expected)
    assert faceparts.FacesDataModule.load_from_checkpoint("saved.ckpt").settings == data.settings
    assert build_trainer().validate(loaded, data) == build_trainer().validate(module, data)
    assert plain_trainer.predict(module, data)[0].labels.shape[1:] == (32, 32)
    assert Path(plain_trainer.log_dir, "previews/parts.png").exists()


def test_mvp_under_a_plain_trainer():
    module, data, plain_trainer = faceparts.MVP(**SMALL_MVP), build_pairs_data(), build_trainer()
    plain_trainer.fit(module, data)
    assert 0 < plain_trainer.validate(module, data)[0]["val/rank1"] <= 100
    assert plain_trainer.test(module, data)[0].keys() >= {"test/rank1_mean", "test/yaw_mae"}
    plain_trainer.save_checkpoint("saved.ckpt")
    images = torch.rand(2, 1, 16, 16)
    loaded = faceparts.MVP.load_from_checkpoint("saved.ckpt")
    assert torch.equal(loaded(images), module.eval()(images))
    assert build_trainer().validate(faceparts.MVP(**SMALL_MVP), data, ckpt_path="saved.ckpt") == (
        plain_trainer.validate(module, data)
    )
    with pytest.raises(faceparts.UserError, match="checkpoint of mvp"):
        faceparts.HPCapsule.load_from_checkpoint("saved.ckpt")


@pytest.mark.parametrize("item_type", ["floats", "bytes", "tuples"])
def test_custom_loader_needs_only_images(item_type):
    images = torch.stack([face["image"] for face in build_custom_items()])
    items = {
        "floats": [{"image": image, "path": "a.jpg"} for image in images],
        "bytes": [{"image": (255 * image).byte()} for image in images],
        "tuples": [(image, 0) for image in images],
    }[item_type]
    module, loader = faceparts.HPCapsule(**SMALL_CAPSULES), DataLoader(items, 8, shuffle=True)
    plain_trainer = build_trainer()
    plain_trainer.fit(module, loader)
    assert module.stage == 2
    assert module.network.encoder.anchors.std() > 0.1
    assert plain_trainer.validate(module, DataLoader(items, 8))[0]["val/loss"] < 100
    assert "test/ncd" in plain_trainer.test(module, DataLoader(items, 8))[0]


def test_sampling_in_setup_leaves_a_persistent_loader_whole():
    loader, batch_sizes = (
        DataLoader(build_custom_items(), 8, num_workers=1, persistent_workers=True),
        [],
    )
    spy = lightning.pytorch.callbacks.LambdaCallback(
        on_train_batch_start=lambda _, __, batch, ___: batch_sizes.append(len(batch["image"]))
    )
    build_trainer(max_epochs=1, callbacks=spy).fit(faceparts.HPCapsule(**SMALL_CAPSULES), loader)
    assert batch_sizes == [8] * 4


def test_endless_loader_is_scanned_only_as_far_as_training_reads():
    data = build_pairs_data()
    batch = next(iter(data.train_dataloader()))

    class EndlessPairs(torch.utils.data.IterableDataset):
        def __iter__(self):
            return itertools.repeat(batch)

    plain_trainer = build_trainer(max_steps=3)
    plain_trainer.fit(faceparts.MVP(**SMALL_MVP), DataLoader(EndlessPairs(), batch_size=None))
    assert plain_trainer.global_step == 3


class ConstantYaw(faceparts.MVP):
    def estimate_yaw(self, images):
        return torch.full((len(images),), 7.0)


def test_prediction_uses_a_protocol_method_that_the_subclass_defines():
    plain_trainer = build_trainer(max_epochs=1)
    plain_trainer.fit(ConstantYaw(**SMALL_MVP), build_pairs_data())
    plain_trainer.save_checkpoint("saved.ckpt")
    with pytest.raises(faceparts.UserError, match="ConstantYaw"):
        faceparts.load("saved.ckpt")
    model = faceparts.load("saved.ckpt", method=ConstantYaw)
    assert model.estimate_yaw(torch.rand(2, 1, 16, 16)).tolist() == [7, 7]


def test_single_test_loader_with_landmarks_is_cross_validated():
    metrics = build_trainer().test(
        faceparts.HPCapsule(**SMALL_CAPSULES), DataLoader(build_custom_items(), 8)
    )[0]
    assert 0 < metrics["control/mask_cut/nme_l_5"] < 100


def test_mvp_takes_a_loader_of_pairs():
    data = build_pairs_data()
    batches = [data.as_floats(batch) for batch in data.train_dataloader()]
    pairs = [{k: v[n] for k, v in batch.items()} for batch in batches for n in range(16)]
    module, loader, plain_trainer = (
        faceparts.MVP(**SMALL_MVP),
        DataLoader(pairs, 16),
        build_trainer(),
    )
    plain_trainer.fit(module, loader, loader)
    assert module.network.views.tolist() == sorted({float(pair["target_yaw"]) for pair in pairs})
    assert plain_trainer.test(module, loader)[0].keys() >= {"test/rank1_mean", "test/yaw_mae"}
    with pytest.raises(faceparts.UserError, match="lacks target"):
        build_trainer().fit(module, DataLoader([{"image": pair["image"]} for pair in pairs], 16))


@pytest.mark.parametrize(
    ("images", "message"),
    [(torch.rand(8, 3, 48, 48), "same image_size"), (torch.randn(8, 3, 32, 32), "normalise")],
)
def test_images_that_would_be_misread_are_refused(images, message):
    with pytest.raises(faceparts.UserError, match=message):
        build_trainer().fit(faceparts.HPCapsule(**SMALL_CAPSULES), DataLoader(images, 8))


class WithExtraTerm(faceparts.HPCapsule):
    def __init__(self, extra_weight: float = 3.0, **settings):
        super().__init__(**settings)
        self.scale = torch.nn.Parameter(torch.ones(()))

    def loss_terms(self, batch):
        late = {"late": 0 * self.scale} if self.stage == 2 else {}
        return super().loss_terms(batch) | {"extra": self.scale.square()} | late


def test_custom_term_is_weighted_logged_trained_and_stored():
    module, plain_trainer = (
        WithExtraTerm(extra_weight=2.0, **SMALL_CAPSULES),
        build_trainer(logger=CSVLogger("logs")),
    )
    module.loss_weights["late"] = 0.5
    plain_trainer.fit(module, build_faces_data())
    assert {"train/extra", "val/extra"} <= support.read_csv(
        "logs/lightning_logs/version_0/metrics.csv"
    )[0].keys()
    assert module.scale < 1
    metrics = plain_trainer.validate(module, build_faces_data())[0]
    paper = "reconstruction presence concentration balance classification silhouette relation"
    names = [*paper.split(), "decision", "likeness"]
    builtin_total = sum(module.loss_weights.get(n, 1) * metrics[f"val/{n}"] for n in names)
    assert metrics["val/loss"] == pytest.approx(builtin_total + 2 * metrics["val/extra"], abs=1e-5)

    plain_trainer.save_checkpoint("saved.ckpt")
    loaded = WithExtraTerm.load_from_checkpoint("saved.ckpt")
    assert (loaded.loss_weights["extra"], loaded.scale) == (2, module.scale)
    assert torch.load("saved.ckpt")["faceparts"]["class"].endswith("test_base.WithExtraTerm")
    assert faceparts.HPCapsule.load_from_checkpoint("saved.ckpt").settings == module.settings


class Mirrored(faceparts.HPCapsule):
    def forward(self, images):
        return super().forward(images.flip(-1))


def test_checkpoint_with_custom_forward_needs_its_class():
    module, plain_trainer = Mirrored(**SMALL_CAPSULES), build_trainer()
    plain_trainer.fit(module, build_faces_data())
    plain_trainer.save_checkpoint("saved.ckpt")
    for load in (faceparts.load, faceparts.HPCapsule.load_from_checkpoint):
        with pytest.raises(faceparts.UserError, match="Mirrored"):
            load("saved.ckpt")
    assert "--method" in support.get_error_message("test", "--ckpt_path=saved.ckpt")
    assert Mirrored.load_from_checkpoint("saved.ckpt").settings == module.settings
    images, model = torch.rand(2, 3, 32, 32), faceparts.load("saved.ckpt", method=Mirrored)
    torch.testing.assert_close(model.segment(images).maps, module.eval()(images).maps)


def test_model_from_custom_loader_claims_no_unseen_people():
    plain_trainer = build_trainer()
    plain_trainer.fit(faceparts.HPCapsule(**SMALL_CAPSULES), DataLoader(build_custom_items(), 8))
    plain_trainer.save_checkpoint("saved.ckpt")
    support.run_command("export", "--ckpt_path=saved.ckpt", "--out=shared.ckpt")
    command = ["test", "--ckpt_path=shared.ckpt", "--data.people=8"]
    assert "--data.dataset" in support.get_error_message(*command)
    assert "32 test images at 32 px" in support.run_command(*command, "--data.dataset=rendered")


def test_a_weight_with_no_term_is_an_error():
    module = WithExtraTerm(**SMALL_CAPSULES)
    module.loss_weights["exrta"] = 0.1
    with pytest.raises(faceparts.UserError, match="weight for exrta"):
        build_trainer().fit(module, build_faces_data())


def test_loss_terms_need_no_trainer():
    terms = faceparts.HPCapsule(**SMALL_CAPSULES).loss_terms({"image": torch.rand(2, 3, 32, 32)})
    assert all(term.requires_grad and term.isfinite() for term in terms.values())


@pytest.mark.parametrize("method", stored.FORMAT_1_METHODS)
def test_format_1_checkpoints_load_with_their_own_settings(method):
    path = stored.extract_format1_checkpoint(method, Path())
    module, network = (
        METHODS[method].module.load_from_checkpoint(path),
        faceparts.load(path).network,
    )
    assert module.settings == network.settings
    torch.testing.assert_close(module.network.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_loaded_module_continues_from_its_weights(trained):
    module = faceparts.HPCapsule.load_from_checkpoint(
        trained("hpcapsule") / "checkpoints/best.ckpt"
    )
    anchors, modes = module.network.encoder.anchors.clone(), []
    module.network.encoder.register_forward_hook(lambda layer, *_: modes.append(layer.training))
    build_trainer().fit(module, DataLoader(build_custom_items(), 8))
    assert any(modes)
    assert torch.equal(module.network.encoder.anchors, anchors)
    with pytest.raises(faceparts.UserError, match="trained on"):
        build_trainer().test(module, build_faces_data(test_share=0.9))


@pytest.mark.parametrize(
    "options",
    [
        {"val_check_interval": 0.5},
        {"val_check_interval": 3, "check_val_every_n_epoch": None},
        {"overfit_batches": 2},
        {"limit_val_batches": 0},
        {"accumulate_grad_batches": 2, "gradient_clip_val": 1.0},
        {"max_epochs": -1, "max_steps": 6},
    ],
    ids=str,
)
def test_both_stages_run_under_trainer_options(options):
    module = faceparts.HPCapsule(**SMALL_CAPSULES)
    build_trainer(**options).fit(module, build_faces_data())
    assert module.network.parser_trained


def test_overfitting_repeats_its_batches():
    rows = []
    spy = lightning.pytorch.callbacks.LambdaCallback(
        on_train_batch_start=lambda _, __, batch, ___: rows.append(batch["row"].tolist())
    )
    build_trainer(overfit_batches=2, callbacks=spy).fit(
        faceparts.HPCapsule(**SMALL_CAPSULES), build_faces_data()
    )
    assert rows[:2] == rows[2:]


class Weighted(faceparts.HPCapsule):
    def __init__(self, one_weight=1.0, **settings):
        super().__init__(parts=6, **settings)

    def loss_terms(self, batch):
        return super().loss_terms(batch) | {"one": torch.ones(())}


def test_numpy_and_torch_scalars_are_stored_as_settings():
    module = Weighted(np.float64(0.25), learning_rate=np.float64(1e-3), **SMALL_CAPSULES)
    assert module.loss_weights["one"] == 0.25
    plain_trainer = build_trainer(max_epochs=1)
    plain_trainer.fit(
        module, support.build_faces_data(rotation=torch.tensor(3.0), probe_images=np.int64(50))
    )
    plain_trainer.save_checkpoint("saved.ckpt")
    loaded = Weighted.load_from_checkpoint("saved.ckpt")  # whose class fixes `parts`
    assert (loaded.loss_weights["one"], loaded.settings.learning_rate) == (0.25, 1e-3)
    assert loaded.settings.parts == 6
    data = faceparts.FacesDataModule.load_from_checkpoint("saved.ckpt")
    assert (data.rotation, data.probe_images) == (3, 50)
