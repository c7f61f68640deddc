import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from faceparts import ops
from faceparts.ops import sampling


@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_gather_matches_torch_in_output_and_gradients(padding):
    torch.manual_seed(0)
    images, grid = torch.rand(2, 3, 5, 7).double(), 3 * torch.rand(2, 4, 6, 2).double() - 1.5
    inputs, weights = (images.requires_grad_(), grid.requires_grad_()), torch.rand(2, 3, 4, 6)
    actual, expected = (
        (sampled, *torch.autograd.grad((sampled * weights).sum(), inputs))
        for sampled in (
            sampling.sample_by_gather(*inputs, padding),
            functional.grid_sample(*inputs, padding_mode=padding, align_corners=False),
        )
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("deterministic", [False, True])
def test_deterministic_mode_avoids_grid_sampler_backward_off_the_cpu(deterministic):
    operator_names = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operator_names.append(str(function))
            return function(*args, **(kwargs or {}))

    shapes = (2, 4, 2, 3), (2, 4, 3), (4, 8, 8)
    inputs = [torch.empty(shape, device="meta", requires_grad=True) for shape in shapes]
    torch.use_deterministic_algorithms(deterministic)
    try:
        with Spy():
            ops.part_maps(*inputs, (16, 16), ops.Activation()).sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert any("grid_sampler_2d_backward" in name for name in operator_names) != deterministic
