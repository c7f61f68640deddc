import copy

import pytest
import torch

from faceparts.nn import muon
from faceparts.nn.muon import MuonAdamW


def apply_gradients(optimizer, weights, gradients):
    for gradient in gradients:
        for weight in weights:
            weight.grad = gradient.flatten()[: weight.numel()].view(weight.shape).clone()
        optimizer.step()


@pytest.mark.parametrize("bf16", [True, False])
@pytest.mark.parametrize("shape", [(16, 54), (54, 16), (16, 6, 3, 3)])
def test_updates_match_torch_muon_and_adamw(shape, bf16, monkeypatch):
    monkeypatch.setattr(muon, "has_fast_bf16", lambda device: bf16)
    monkeypatch.setattr(muon, "_MIN_BF16_ROWS", 16)
    torch.manual_seed(0)
    gradients, options = torch.randn(4, 16 * 54), {"lr": 0.1, "weight_decay": 0.5}
    matrix, bias = torch.zeros(shape), torch.zeros(16)
    expected_matrix, expected_bias = matrix.flatten(1).clone(), bias.clone()
    groups = [{"params": [bias]}, {"params": [matrix], "muon": True}]
    apply_gradients(MuonAdamW(groups, **options), [matrix, bias], gradients)
    reference = torch.optim.Muon(
        [expected_matrix], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options
    )
    apply_gradients(reference, [expected_matrix], gradients)
    apply_gradients(torch.optim.AdamW([expected_bias], **options), [expected_bias], gradients)
    assert (matrix.flatten(1) - expected_matrix).norm() < 0.05 * expected_matrix.norm()
    torch.testing.assert_close(bias, expected_bias)


def test_resumes_from_state_dict():
    def build_optimizer(weight):
        return MuonAdamW([{"params": []}, {"params": [weight], "muon": True}], fused=True)

    gradients, uninterrupted = torch.randn(4, 16, 16), torch.zeros(16, 16)
    apply_gradients(first := build_optimizer(uninterrupted), [uninterrupted], gradients[:2])
    second = build_optimizer(resumed := uninterrupted.clone())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    apply_gradients(first, [uninterrupted], gradients[2:])
    apply_gradients(second, [resumed], gradients[2:])
    assert torch.equal(resumed, uninterrupted)


def test_zero_gradient_gives_zero_update():
    assert not muon.orthogonalize(torch.zeros(16, 20)).any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
def test_graph_replay_matches_cpu_updates():
    initial_weight, gradients, displacements = (
        torch.randn(32, 16, 3, 3),
        torch.randn(9, 32, 16, 3, 3),
        [],
    )
    for device in ("cpu", "cuda"):
        weight = initial_weight.to(device, copy=True).requires_grad_()
        optimizer = MuonAdamW([{"params": [weight], "muon": True}], weight_decay=0)
        for step, gradient in enumerate(gradients):
            weight.grad, optimizer.param_groups[0]["lr"] = gradient.to(device), 0.01 * (step + 1)
            optimizer.step()
        displacements.append(weight.detach().cpu() - initial_weight)
    torch.testing.assert_close(*displacements, rtol=1e-2, atol=1e-4)
