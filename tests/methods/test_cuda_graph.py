"""On a CPU everything but the graph itself runs. `make test-gpu` adds the graph."""

import copy
from types import SimpleNamespace

import pytest
import torch
from lightning import Callback
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch.utils.data import DataLoader

import faceparts
from faceparts.methods import cuda_graph
from faceparts.methods.hpcapsule import losses
from faceparts.nn import replay
from tests import support

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no CUDA GPU")


class Undeclared(faceparts.HPCapsule):
    def loss_terms(self, batch):
        return super().loss_terms(batch) | {"mean": self.network.bank.templates.mean()}


class Replayable(Undeclared):
    replayable = True

    def scheduled(self):
        return super().scheduled() | {"decay": 0.9**self.global_step}

    def loss_terms(self, batch):
        decay = self.scheduled_now["decay"]
        return super().loss_terms(batch) | {"decayed": decay * self.network.bank.templates.mean()}


class ReplayableSubclass(Replayable):
    pass


class StepRecorder(Callback):
    def __init__(self, before_step=lambda step, module: None):
        self.losses, self.gradients, self.before_step = [], [], before_step

    def on_train_batch_start(self, trainer, module, *_):
        self.before_step(trainer.global_step, module)

    def on_before_optimizer_step(self, trainer, module, optimizer):
        parameters = module.named_parameters()
        self.gradients.append(
            {name: p.grad.clone() for name, p in parameters if p.grad is not None}
        )

    def on_train_batch_end(self, trainer, module, outputs, *_):
        self.losses.append(outputs["loss"])


@pytest.fixture
def cache_keys(monkeypatch):
    """The cache key of each step that was submitted for replay."""
    keys = []

    class Spy(replay.GraphReplay):
        def __call__(self, function, inputs, cache_key):
            keys.append(cache_key)
            return super().__call__(function, inputs, cache_key)

    monkeypatch.setattr(cuda_graph, "GraphReplay", Spy)
    if not HAS_GPU:
        monkeypatch.setattr(cuda_graph, "can_capture_graph", lambda module: True)
    return keys


def build_module(cls=faceparts.HPCapsule, **settings):
    torch.manual_seed(0)
    module = cls(**support.SMALL_CAPSULES | settings)
    for parameter in module.network.encoder.parameters():  # zeroed heads would hide most gradients
        parameter.data += 0.02 * torch.randn_like(parameter)
    return module


def record_fit(module, recorder=None, **options):
    torch.manual_seed(1)
    faces = [{"image": torch.rand(3, 32, 32), "foreground": torch.ones(32, 32)} for _ in range(62)]
    options = {"accelerator": "gpu" if HAS_GPU else "cpu", "devices": 1} | options
    recorder = recorder or StepRecorder()
    support.build_trainer(callbacks=[recorder], **options).fit(
        module, DataLoader(faces, batch_size=4)
    )
    return recorder


@pytest.mark.parametrize("cls", [faceparts.HPCapsule, Replayable])
def test_losses_and_gradients_equal_eager_steps_in_both_stages(cache_keys, cls):
    # The weights barely change, so that rounding errors cannot grow from step to step.
    settings = {"learning_rate": 1e-7, "template_learning_rate": 1e-7, "stage_two_share": 0.4}
    graphed, eager = build_module(cls, **settings), build_module(cls, **settings)
    eager.replayable = False
    options = {"accumulate_grad_batches": 2, "gradient_clip_val": 1, "max_epochs": 3}
    actual, expected = record_fit(graphed, **options), record_fit(eager, **options)
    assert len(cache_keys) == 46  # all but the first step's two batches
    torch.testing.assert_close(actual.losses, expected.losses, rtol=2e-3, atol=1e-3)
    assert len(actual.gradients[-1]) > len(actual.gradients[0])  # the TPM's start in stage 2
    for pair in zip(actual.gradients, expected.gradients, strict=True):
        assert pair[0].keys() == pair[1].keys()
        first, second = (torch.cat([g.flatten() for g in step.values()]) for step in pair)
        assert (first - second).norm() < 0.05 * second.norm()


@pytest.mark.parametrize(
    ("cls", "is_replayed"), [(Undeclared, False), (Replayable, True), (ReplayableSubclass, False)]
)
def test_subclass_is_replayed_only_if_it_declares_replayable(cache_keys, cls, is_replayed):
    record_fit(build_module(cls), max_steps=3)
    assert bool(cache_keys) == is_replayed


@pytest.mark.parametrize(
    "register_hook",
    [
        lambda layer: layer.register_forward_hook,
        lambda layer: layer.register_forward_pre_hook,
        lambda layer: layer.register_full_backward_hook,
        lambda layer: layer.register_full_backward_pre_hook,
        lambda layer: layer.weight.register_hook,
    ],
)
def test_hook_is_called_in_every_step(cache_keys, register_hook):
    module, calls = build_module(), []
    layer = module.network.encoder.head_pose
    register_hook(layer)(lambda *_: calls.append(1) if layer.training else None)
    record_fit(module, max_steps=6)
    assert not cache_keys
    assert len(calls) == 6


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.network.bank.requires_grad_(False),
        lambda module: module.network.encoder.eval(),
        lambda module: module.loss_weights.update(balance=1.0),
    ],
)
def test_change_by_a_callback_invalidates_the_graph(cache_keys, change):
    recorder = StepRecorder(lambda step, module: step == 6 and change(module))
    record_fit(build_module(stage_two_share=0.1), recorder, max_steps=10)
    assert cache_keys[3] == cache_keys[4] != cache_keys[5] == cache_keys[6]


def test_scheduled_numbers_are_inputs_of_the_graph(cache_keys, monkeypatch):
    sigmas, compute_loss = [], losses.compute_reconstruction_loss
    monkeypatch.setattr(
        losses, "compute_reconstruction_loss", lambda *a: sigmas.append(a[-1]) or compute_loss(*a)
    )
    record_fit(build_module(), max_steps=4)
    assert [torch.is_tensor(sigma) for sigma in sigmas] == [False, True, True, True]
    assert sigmas[0] > sigmas[1] > sigmas[2]


def test_sigma_in_a_batch_does_not_replace_the_scheduled_one():
    module, batch = build_module().eval(), {"image": torch.rand(2, 3, 32, 32)}
    terms = (module.loss_terms(batch | extra) for extra in ({}, {"sigma": torch.tensor(9.0)}))
    torch.testing.assert_close(*terms)


@pytest.mark.parametrize(
    ("strategy", "expected"), [(SingleDeviceStrategy, True), (DDPStrategy, False)]
)
def test_ddp_never_captures_even_on_one_device(strategy, expected):
    trainer = SimpleNamespace(strategy=strategy(), precision="32-true")
    module = SimpleNamespace(is_fitting=True, device=torch.device("cuda"), trainer=trainer)
    assert cuda_graph.can_capture_graph(module) == expected


@needs_gpu
def test_graphs_replay_and_the_module_can_be_copied_meanwhile(monkeypatch):
    graphs, replay_graph = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda g: graphs.append(g) or replay_graph(g)
    )
    recorder = StepRecorder(lambda step, module: step == 8 and copy.deepcopy(module._graphed_step))
    record_fit(build_module(width=16, stage_two_share=0.5), recorder, max_steps=14)
    assert len(set(map(id, graphs))) == 3  # each stage's, and Muon's


@needs_gpu
def test_replay_reads_new_inputs_draws_new_numbers_and_notices_a_new_key():
    graph, calls, random_sums = replay.GraphReplay(), [], set()
    for step in range(12):
        factor, inputs = 2 + step // 6, torch.full((4,), float(step), device="cuda")

        def scale_inputs(values, factor=factor):
            calls.append(factor)
            return factor * values, torch.rand_like(values)

        result, random_values = graph(scale_inputs, [inputs], factor)
        assert torch.equal(result, factor * inputs)
        random_sums.add(random_values.sum().item())
    assert len(random_sums) == 12
    assert len(calls) == 2 * (replay.WARM_UP_CALLS + 1)
