import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

import faceparts
from faceparts.evaluation import verification
from tests import support


def make_unit_vectors(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], 1)


def test_best_threshold_matches_exhaustive_search():
    torch.manual_seed(0)
    is_same_person = torch.rand(50) < 0.3
    similarity = torch.randn(50) + is_same_person
    accuracy, threshold = verification.find_best_threshold(similarity, is_same_person)
    accuracies = [
        balanced_accuracy_score(is_same_person, similarity >= candidate)
        for candidate in [*similarity, threshold]
    ]
    assert accuracy == pytest.approx(max(accuracies))
    assert accuracy == pytest.approx(accuracies[-1])


def test_scored_pairs_select_neither_threshold_nor_embedding():
    person = torch.tensor([0, 0, 1, 2, 2, 3])
    tuning_pairs, scored_pairs = torch.tensor([[0, 1], [0, 2]]), torch.tensor([[3, 4], [3, 5]])
    # Both embeddings separate the scored pairs. The first misorders the tuning pairs.
    candidates = [make_unit_vectors(0, 20, 10, 0, 1, 170), make_unit_vectors(0, 10, 20, 0, 40, 80)]
    assert verification.compute_accuracy(candidates, person, tuning_pairs, scored_pairs) == 50
    assert verification.compute_accuracy(candidates, person, scored_pairs, scored_pairs) == 100


def test_threshold_is_selected_on_unlisted_combinations_too():
    person = torch.tensor([0, 0, 1, 1, 2, 2, 3])
    embeddings = make_unit_vectors(0, 10, 90, 140, 200, 240, 300)
    # The pair (2, 3), which is 50 degrees apart, is not listed. Without it the threshold is 10.
    tuning_pairs, scored_pairs = (
        torch.tensor([[0, 1], [0, 3], [2, 1]]),
        torch.tensor([[4, 5], [4, 6]]),
    )
    assert verification.compute_accuracy([embeddings], person, tuning_pairs, scored_pairs) == 100


def test_each_views_mean_is_subtracted():
    torch.manual_seed(0)
    person, yaw = torch.arange(20).repeat(2), torch.tensor([0.0, 90]).repeat_interleave(20)
    features = torch.randn(20, 8)[person] + yaw[:, None] + 0.01 * torch.randn(40, 8)
    without_lda, *_ = verification.compute_candidate_embeddings(features, person, yaw, person < 15)
    assert (without_lda[:20] * without_lda[20:]).sum(1).min() > 0.99


@pytest.mark.parametrize("split", ["val", "test"])
def test_pairs_of_a_single_class_give_a_note_and_no_metric(tmp_path, split):
    root = support.write_miniature_cfp(tmp_path / "cfp")
    datamodule = faceparts.PairsDataModule(dataset="cfp", root=str(root), image_size=16)
    pairs = datamodule.verification_pair_rows["verification_fp"]
    first, second = torch.from_numpy(datamodule.crops.person)[pairs[split]].T
    pairs[split] = pairs[split][first == second]
    evaluation = verification.VerificationEvaluation("h2")
    module = faceparts.MVP(**support.SMALL_MVP)
    module.configure_callbacks = lambda: [evaluation]
    support.build_trainer().test(module, datamodule, verbose=False)
    scores = evaluation.scores
    assert list(scores.metrics) == list(scores.controls["pixels_lda"]) == ["verification_ff"]
    assert scores.notes[0].startswith("verification_fp needs both same-person and different-person")
