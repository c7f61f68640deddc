import pytest
import torch
from lightning import LightningModule
from torch.utils.data import DataLoader

import faceparts
from faceparts.evaluation import recognition
from faceparts.evaluation.synthesis import SynthesisEvaluation
from faceparts.evaluation.viewpoint import ViewpointEvaluation
from faceparts.io.checkpoints import KEY
from faceparts.training import checkpoints
from tests import support


def test_rank1_matches_a_worked_example():
    embeddings = torch.eye(2)[[0, 1, 0, 0, 1, 0]]
    person, yaw = torch.tensor([7, 9, 7, 9, 9, 7]), torch.tensor([0.0, 0, -15, -14, 30, 31])
    assert recognition.compute_rank1_by_yaw(embeddings, person, yaw, yaw == 0) == {
        "-15": 50,
        "30": 100,
    }


def test_lda_discards_within_person_variation():
    generator = torch.Generator().manual_seed(0)
    person = torch.arange(400) // 10
    signal = torch.randn(40, 16, generator=generator)[person]
    features = torch.cat([signal, 3 * torch.randn(400, 8, generator=generator)], 1)
    is_gallery, yaw = torch.arange(100) % 10 == 0, torch.zeros(100)
    embeddings = recognition.project_with_lda(features[:300], person[:300], features[300:])
    assert recognition.compute_rank1_by_yaw(embeddings, person[300:], yaw, is_gallery)["0"] > 95
    assert recognition.compute_rank1_by_yaw(features[300:], person[300:], yaw, is_gallery)["0"] < 50


def test_limiting_lda_components_improves_rank1_with_many_training_people():
    torch.manual_seed(0)
    person = torch.arange(900).repeat_interleave(4)
    features = torch.randn(len(person), 700)
    features[:, :30] += 1.3 * torch.randn(900, 30)[person]
    is_training, is_gallery = person < 800, torch.arange(400) % 4 == 0

    def compute_rank1(**options):
        embeddings = recognition.project_with_lda(
            features[is_training], person[is_training], features[~is_training], **options
        )
        yaw = torch.zeros(400)
        return recognition.compute_rank1_by_yaw(embeddings, person[~is_training], yaw, is_gallery)[
            "0"
        ]

    assert compute_rank1() > compute_rank1(max_components=None) + 10


def test_pixel_features_of_large_greyscale_images_are_downsampled():
    images = [torch.rand(2, 1, size, size) for size in (32, 128)]
    assert [recognition.extract_pixel_features(x).shape[1] for x in images] == [32**2, 64**2]


class PixelModule(LightningModule):
    """Uses the pixels as features, and returns its input for every view."""

    views = torch.tensor([0.0, 15, 30])

    def forward(self, images):
        return images.flatten(1)

    def synthesize(self, images, yaw):
        return images

    def validation_step(self, batch, batch_idx):
        pass

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        return {"yaw": self(batch["image"])}  # a layer may have the name of a label


def make_loader(person_count, yaws=(0.0, 15.0, 30.0), gallery_size=1):
    torch.manual_seed(0)
    samples = []
    for person, frontal in enumerate(torch.rand(person_count, 1, 8, 8)):
        for index, yaw in enumerate(yaws):
            image = frontal + 0.01 * index * torch.rand(1, 8, 8)
            labels = {"person": person, "yaw": torch.tensor(yaw), "gallery": index < gallery_size}
            samples.append({"image": image, "frontal": frontal} | labels)
    return DataLoader(samples, 4)


def run_evaluation(evaluation, *loaders):
    support.build_trainer(callbacks=evaluation).test(PixelModule(), list(loaders), verbose=False)
    return evaluation.scores


@pytest.mark.parametrize(("person_count", "expected"), [(1, {}), (2, {"val/rank1": 100})])
def test_validation_rank1_needs_two_people(person_count, expected):
    module = PixelModule()
    trainer = support.build_trainer(callbacks=recognition.RecognitionEvaluation("yaw", module))
    assert trainer.validate(module, make_loader(person_count), verbose=False) == [expected]


@pytest.mark.parametrize("gallery_size", [1, 2])
def test_rank1_of_one_person_is_omitted_with_a_note(gallery_size):
    loader = make_loader(1, gallery_size=gallery_size)
    recognition_scores = run_evaluation(recognition.RecognitionEvaluation("yaw"), loader)
    synthesis_scores = run_evaluation(SynthesisEvaluation(PixelModule()), loader)
    assert recognition_scores.metrics == recognition_scores.controls == {}
    assert list(synthesis_scores.metrics) == ["synthesis_error_by_yaw"]
    expected = ["The rank1 metrics need at least 2 scored people; the gallery has 1."]
    assert recognition_scores.notes == synthesis_scores.notes == expected


def test_one_image_per_person_gives_notes_and_no_metrics():
    for evaluation in (
        recognition.RecognitionEvaluation("yaw"),
        SynthesisEvaluation(PixelModule()),
    ):
        scores = run_evaluation(evaluation, make_loader(3, yaws=[0.0]))
        assert scores.metrics == {}
        assert "a second image of a scored person" in scores.notes[0]


def test_chance_counts_people_and_not_gallery_images():
    evaluation = recognition.RecognitionEvaluation("yaw")
    scores = run_evaluation(evaluation, make_loader(4, gallery_size=2))
    assert (scores.metrics["rank1_mean"], scores.controls["chance"]["rank1_mean"]) == (100, 25)


def test_yaw_error_of_a_single_view_is_omitted_with_a_note():
    loader = make_loader(3, yaws=[0.0, 0.0])
    scores = run_evaluation(ViewpointEvaluation("linear"), loader, loader)
    assert scores.metrics == {}
    assert scores.notes == ["yaw_mae needs at least 2 views; every face has yaw 0."]


def test_best_checkpoint_follows_the_loss_with_one_validation_person(tmp_path, monkeypatch):
    def log_scripted_loss(module, *_):
        module.log("val/loss", [3.0, 1.0, 2.0][module.current_epoch], batch_size=1)

    monkeypatch.setattr(faceparts.MVP, "validation_step", log_scripted_loss)
    arguments = [
        *support.build_tiny_arguments("mvp"),
        *support.write_noise_dataset(tmp_path),
        "--data.val_share=0.1",
    ]
    support.run_command("fit", *arguments, "--trainer.max_epochs=3", "--run_dir=run")
    assert "val/rank1" not in support.read_csv("run/metrics.csv")[0]
    assert checkpoints.read_checkpoint(tmp_path / "run/checkpoints/best.ckpt")[KEY]["steps"] == 8
