import pytest
import torch

from faceparts.data.faces import FacesDataModule
from faceparts.evaluation import part_scores, probes
from faceparts.nn.filters import compute_pixel_centres
from faceparts.types import Parts


def test_linear_probe_has_a_bias_and_imputes_missing_features():
    features = torch.randn(50, 1, 2, generator=torch.Generator().manual_seed(0))
    queries = torch.tensor([[[1.0, 2.0]], [[torch.nan, torch.nan]]])
    expected = torch.stack([3 * queries[0] + 7, 3 * features.mean(0) + 7])
    torch.testing.assert_close(
        probes.predict_with_linear_probe(features, 3 * features + 7, queries), expected
    )


@pytest.mark.parametrize("cross_validate", [False, True])
def test_probes_are_never_fitted_on_the_query_person(cross_validate):
    person = torch.arange(60) // 4
    training_person_counts = []

    def predict_person(features, landmarks, queries):
        assert not torch.isin(queries, features).any()
        training_person_counts.append(len(features.unique()))
        return queries.float()[:, None, None].expand(-1, 5, 2)

    is_scored = person >= 5
    predictions = probes.predict_held_out(
        predict_person, person, torch.zeros(60, 5, 2), is_scored, person if cross_validate else None
    )
    assert torch.equal(predictions[:, 0, 0], person[is_scored].float())
    assert training_person_counts == ([13] * 5 if cross_validate else [5])


@pytest.mark.parametrize(("training_count", "is_defined"), [(0, False), (2, False), (20, True)])
def test_cross_validation_of_one_person_needs_enough_other_faces(training_count, is_defined):
    is_scored = torch.arange(training_count + 30) >= training_count
    landmarks = torch.rand(len(is_scored), 5, 2)
    labels = {"landmarks_5": landmarks, "is_scored": is_scored, "person": is_scored.long()}
    error = probes.compute_landmark_error(
        probes.predict_with_linear_probe, landmarks, labels, 5, cross_validate=True
    )
    assert (error is not None) == is_defined


def test_connectedness_requires_exactly_one_component():
    masks = torch.zeros(2, 2, 5, 5, dtype=torch.bool)
    masks[0, 0, [0, 4], 0] = masks[1, 0, [1, 2], [1, 2]] = masks[1, 1] = True
    assert part_scores._is_connected(masks).tolist() == [[False, False], [True, True]]


def test_ground_truth_parts_outperform_mask_cut_which_outperforms_mean_shape(monkeypatch):
    monkeypatch.setattr(probes, "_MAX_STEPS", 200)
    datamodule = FacesDataModule(people=8, image_size=32)
    scorer = part_scores.PartScorer(datamodule.compute_mean_foreground(), cross_validate=False)
    for loader_index, loader in enumerate(datamodule.test_dataloader()):
        for batch in loader:
            distances = torch.cdist(
                (batch["landmarks_5"] + 0.5) / 16 - 1, compute_pixel_centres(32)
            )
            labels = (distances.argmin(1).view(-1, 32, 32) + 1) * (batch["mask"] > 0.5)
            scorer.add_batch(batch, Parts.from_labels(labels, 5), is_scored=loader_index == 1)
    scores = scorer.compute_scores()
    metrics = scores.metrics
    mask_cut, mean_shape = scores.controls["mask_cut"], scores.controls["mean_shape"]
    assert metrics["nme_l_5_hard"] < 0.7 * mask_cut["nme_l_5"] < 0.5 * mean_shape["nme_l_5"]
    assert metrics["nme_dl"] < 0.7 * mean_shape["nme_l_68"]
    assert (metrics["foreground_iou"], scores.test_images) == (100, 32)
    assert metrics["part_iou"] > 0 < mean_shape["part_iou"] < 50


@pytest.mark.parametrize(("training_count", "has_metric"), [(21, False), (40, True)])
def test_an_underdetermined_probe_gives_a_note_and_no_metric(training_count, has_metric):
    torch.manual_seed(0)
    scorer = part_scores.PartScorer(None, cross_validate=False)
    for count, is_scored in ((training_count, False), (8, True)):
        parts = Parts.from_maps(torch.rand(count, 5, 8, 8), torch.rand(count, 10, 2))
        scorer.add_batch({"landmarks_5": torch.rand(count, 5, 2)}, parts, is_scored)
    scores = scorer.compute_scores()
    assert "nme_l_5" in scores.metrics
    assert ("nme_points" in scores.metrics) == has_metric
    assert ("nme_points needs landmarks on 40 training faces." in scores.notes) != has_metric
