import torch

from benchmarks import cfp
from faceparts.evaluation.verification import find_best_threshold


def test_embeddings_match_unseen_people_and_ignore_their_labels():
    torch.manual_seed(0)
    person, is_profile = torch.arange(600) // 6, torch.arange(600) % 6 > 3
    signal = torch.randn(100, 8)[person] @ torch.randn(8, 40)
    features = signal + 3 * torch.randn(600, 8) @ torch.randn(8, 40) + 0.3 * torch.randn(600, 40)
    is_training = person < 80
    reduced = cfp.project_with_pca(features, is_profile, is_training)
    candidates = list(cfp.generate_embeddings(reduced, person, is_profile, is_training))
    relabelled = list(
        cfp.generate_embeddings(reduced, person * is_training, is_profile, is_training)
    )
    torch.testing.assert_close(candidates, relabelled)

    def score_held_out(embeddings):
        frontal, profile = ~is_training & ~is_profile, ~is_training & is_profile
        similarity = embeddings[frontal] @ embeddings[profile].T
        is_same_person = person[frontal, None] == person[profile]
        return find_best_threshold(similarity.flatten(), is_same_person.flatten())[0]

    assert max(map(score_held_out, candidates)) > 0.95
    assert score_held_out(torch.nn.functional.normalize(features)) < 0.8
