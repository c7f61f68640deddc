"""The fused backends against the plain-torch one, in float64: outputs and every gradient."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
import torch
from hypothesis import given, strategies

from faceparts import ops
from faceparts.errors import UserError
from faceparts.ops import Activation, parallel

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="triton is not installed")
BACKENDS = ["numba", pytest.param("triton", marks=needs_triton)]
ACTIVATIONS = [Activation.continuous(0.5), Activation.printed(0.5), Activation()]
POSES = {
    "ordinary": lambda pose: pose,
    "outside the image": lambda pose: pose + torch.tensor([0, 0, 1.3]),
    "far outside the image": lambda pose: pose + torch.tensor([0, 0, 1e12]),
    "tiny": lambda pose: pose * torch.tensor([0.08, 0.08, 1]),
    "huge": lambda pose: pose * torch.tensor([300, 300, 1]),
    "mirrored": lambda pose: pose * torch.tensor([-1, 1, 1]),
    "axis-aligned": lambda pose: pose * torch.tensor([[1, 0, 1], [0, 1, 1]]),
    "rotated by 90 degrees": lambda pose: (
        pose[..., [1, 0, 2]] * torch.tensor([[0, 1, 1], [1, 0, 1]])
    ),
    "collapsed to a line": lambda pose: pose[..., [0, 0, 2]],
    "collapsed to a point": lambda pose: pose * torch.tensor([0, 0, 1]),
}


@pytest.fixture(autouse=True)
def two_threads():
    original_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(original_count)


def make_inputs(
    seed=0, batch_size=2, subpart_count=3, channels=3, size=(19, 22), side=6, part_count=3
):
    generator = torch.Generator().manual_seed(seed)

    def rand(*shape):
        return torch.rand(*shape, generator=generator, dtype=torch.float64)

    return {
        "image": rand(batch_size, channels, *size),
        "pose": 0.5 * torch.eye(2, 3)
        + (rand(batch_size, subpart_count, 2, 3) - 0.5) * torch.tensor([0.4, 0.4, 1.4]),
        "presence": rand(batch_size, subpart_count),
        "colour": 0.5 + rand(batch_size, subpart_count, channels),
        "templates": rand(subpart_count, side, side),
        "visibility": rand(subpart_count, side, side) * (rand(subpart_count, side, 1) > 0.3),
        "mixing_weights": rand(batch_size, subpart_count, part_count),
    }


def compute_results(inputs, backend, activation, sigma=0.3):
    """Returns both operations' outputs, and every input's gradient under a random linear loss."""
    device = "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"
    x = {
        name: value.detach().to(device).requires_grad_(name != "image")
        for name, value in inputs.items()
    }
    names = "pose", "presence", "colour", "templates", "visibility"
    sums = torch.stack(ops.mixture(x["image"], *(x[n] for n in names), sigma, activation, backend))
    maps = ops.part_maps(
        x["pose"], x["mixing_weights"], x["visibility"], x["image"].shape[2:], activation, backend
    )
    results = {"sums": sums, "maps": maps}
    for output, wrt in (("sums", names), ("maps", ("pose", "mixing_weights", "visibility"))):
        loss = torch.randn(results[output].shape, generator=torch.Generator().manual_seed(1))
        gradients = torch.autograd.grad(
            results[output], [x[n] for n in wrt], loss.to(results[output])
        )
        results |= {f"d {output} / d {n}": g for n, g in zip(wrt, gradients, strict=True)}
    return {name: value.detach().cpu() for name, value in results.items()}


def assert_backends_agree(inputs, backend, activation=ACTIVATIONS[0], sigma=0.3):
    expected = compute_results(inputs, "reference", activation, sigma)
    torch.testing.assert_close(
        compute_results(inputs, backend, activation, sigma), expected, rtol=1e-7, atol=1e-8
    )
    return expected


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("pose_name", POSES)
def test_backend_matches_reference_for_pose(backend, pose_name):
    inputs = make_inputs()
    inputs["pose"][:, 1:] = POSES[pose_name](inputs["pose"][:, 1:])
    expected = assert_backends_agree(inputs, backend)
    assert all(value.isfinite().all() and value.any() for value in expected.values())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
@pytest.mark.parametrize("channels", [1, 3])
def test_backend_matches_reference_for_activation_and_channel_count(backend, activation, channels):
    assert_backends_agree(make_inputs(1, channels=channels), backend, activation, sigma=0.06)


@pytest.mark.parametrize("backend", BACKENDS)
def test_invisible_template_and_more_parts_than_one_gpu_program_holds(backend):
    inputs = make_inputs(2, part_count=11)
    inputs["visibility"][0] = 0.2
    assert not assert_backends_agree(inputs, backend)["d maps / d visibility"][0].any()


def test_batch_larger_than_one_cache_block():
    assert_backends_agree(make_inputs(6, batch_size=5, subpart_count=2, size=(256, 400)), "numba")


@given(strategies.data())
def test_numba_matches_reference_for_any_shape(data):
    draw_integer = lambda high: data.draw(strategies.integers(1, high))  # noqa: E731
    inputs = make_inputs(
        draw_integer(10**6),
        draw_integer(9),
        draw_integer(20),
        3,
        (draw_integer(40), draw_integer(40)),
        1 + draw_integer(12),
        draw_integer(6),
    )
    assert_backends_agree(inputs, "numba", data.draw(strategies.sampled_from(ACTIVATIONS)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_float32_is_close_to_float64(backend):
    inputs = make_inputs(3)
    results = compute_results(
        {name: value.float() for name, value in inputs.items()}, backend, ACTIVATIONS[0]
    )
    for name, expected in compute_results(inputs, "reference", ACTIVATIONS[0]).items():
        assert (results[name] - expected).norm() < 1e-4 * expected.norm(), name


def test_result_is_bit_identical_for_any_thread_count():
    inputs = {
        name: value.float()
        for name, value in make_inputs(4, batch_size=9, subpart_count=30).items()
    }
    threaded = compute_results(inputs, "numba", ACTIVATIONS[0])
    torch.set_num_threads(1)
    torch.testing.assert_close(
        compute_results(inputs, "numba", ACTIVATIONS[0]), threaded, rtol=0, atol=0
    )


def test_serial_fallback_and_concurrent_calls_are_bit_identical():
    inputs = make_inputs(4, batch_size=9, subpart_count=30)
    inputs = {name: value.float() for name, value in inputs.items()}
    expected = compute_results(inputs, "numba", ACTIVATIONS[0])
    with parallel._layer_lock:
        results = [compute_results(inputs, "numba", ACTIVATIONS[0])]
    with ThreadPoolExecutor(3) as pool:
        results += pool.map(lambda _: compute_results(inputs, "numba", ACTIVATIONS[0]), range(6))
    torch.testing.assert_close(results, [expected] * 7, rtol=0, atol=0)


@pytest.mark.parametrize("diverged_value", [float("nan"), float("inf"), 1e38])
def test_diverged_pose_affects_no_other_image(diverged_value):
    inputs = {name: value.float() for name, value in make_inputs(5).items()}
    expected = compute_results(inputs, "numba", ACTIVATIONS[0])["sums"][:, 1]
    inputs["pose"][0, 0], inputs["pose"][0, 1, 0, 2] = diverged_value, diverged_value
    assert torch.equal(compute_results(inputs, "numba", ACTIVATIONS[0])["sums"][:, 1], expected)


def test_pose_maps_the_template_into_the_image():
    pose = torch.tensor([[[[0.25, 0, 0.5], [0, 0.25, -0.5]]]])
    maps = ops.part_maps(pose, torch.ones(1, 1, 1), torch.ones(1, 4, 4), (16, 16), Activation())
    expected = torch.zeros(16, 16)
    expected[2:6, 10:14] = 1
    torch.testing.assert_close(maps[0, 0], expected)


@needs_triton
def test_triton_rejects_a_cpu(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(UserError, match="CUDA"):
        ops.part_maps(
            torch.eye(2, 3)[None, None],
            torch.ones(1, 1, 1),
            torch.ones(1, 4, 4),
            (4, 4),
            Activation(),
            "triton",
        )


COMPILE_SCRIPT = """
import triton
from triton.backends.compiler import GPUTarget
from faceparts.ops import triton_kernels
sizes = "subparts", "maps", "height", "width", "side"
for kernel in (triton_kernels.forward, triton_kernels.backward):
    signature = {n: "i32" if n in sizes else "*fp32" for n in kernel.arg_names} | {"MIXTURE": "constexpr"}
    for mixture in (True, False):
        for capability in (80, 90):
            source = triton.compiler.ASTSource(kernel, signature, {"MIXTURE": mixture})
            assert triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]
            print(capability)
"""


@needs_triton
def test_triton_kernels_compile_for_ampere_and_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, "-c", COMPILE_SCRIPT], env=environment, capture_output=True, text=True
    )
    assert process.stdout.split() == ["80", "90"] * 4, process.stderr
