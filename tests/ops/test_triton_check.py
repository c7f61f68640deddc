"""`auto` on CUDA, with Triton's interpreter in place of the device."""

import pytest
import torch

from faceparts import ops
from faceparts.ops import triton_check

triton_backend = pytest.importorskip("faceparts.ops.triton_backend")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def select_auto_backend(monkeypatch):
    """A function that returns the backend that `auto` selects on CUDA, and the warnings so far."""
    warnings = []
    triton_check.triton_agrees.cache_clear()
    monkeypatch.setattr(triton_check.log, "warning", lambda *arguments: warnings.append(arguments))
    monkeypatch.setattr(ops, "triton_agrees", lambda _: triton_check.triton_agrees(DEVICE))
    yield lambda: (
        ops.select_backend("auto", torch.device("cuda"))[0].__name__.split(".")[-1],
        warnings,
    )
    triton_check.triton_agrees.cache_clear()


def test_triton_is_selected_if_it_agrees_even_in_inference_mode(select_auto_backend):
    state = torch.get_rng_state()
    with torch.inference_mode():
        assert select_auto_backend() == ("triton_backend", [])
    assert torch.equal(state, torch.get_rng_state())


def compute_wrong_gradient(inverse, *others):
    return ops.reference_backend.part_maps(2 * inverse - inverse.detach(), *others)


def compute_wrong_output(*arguments):
    return 1.05 * ops.reference_backend.part_maps(*arguments)


def raise_compiler_error(*_):
    raise RuntimeError("Failed to find C compiler")


@pytest.mark.parametrize(
    "fault", [compute_wrong_gradient, compute_wrong_output, raise_compiler_error]
)
def test_faulty_triton_warns_once_and_selects_the_reference(
    select_auto_backend, monkeypatch, fault
):
    monkeypatch.setattr(triton_backend, "mixture", ops.reference_backend.mixture)
    monkeypatch.setattr(triton_backend, "part_maps", fault)
    select_auto_backend()
    backend, warnings = select_auto_backend()
    assert (backend, len(warnings)) == ("reference_backend", 1)


def test_deterministic_mode_selects_the_reference(select_auto_backend, monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    assert select_auto_backend() == ("reference_backend", [])
