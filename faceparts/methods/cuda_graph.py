"""Runs a step's losses and gradients as one CUDA graph, inside Lightning's ordinary loop."""

from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from faceparts.nn.layers import is_library_layer
from faceparts.nn.replay import GraphReplay

if TYPE_CHECKING:
    from faceparts.methods.base import MethodModule

_StepResult = tuple[dict[str, Tensor], dict[Tensor, Tensor]]  # terms, and gradients by parameter


class _PrecomputedGradients(torch.autograd.Function):
    """A loss whose `backward` returns gradients that the graph has computed already, so that
    accumulation, clipping and Lightning's hooks work unchanged."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, loss_gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.gradients, loss_gradient)


class GraphedStep:
    """Captures a module's `loss_terms` with their gradients, and replays them.

    Attributes:
        scheduled_values: The module's `scheduled` numbers as tensors, while its losses run.
    """

    def __init__(self) -> None:
        self._replay: GraphReplay[_StepResult] = GraphReplay()
        self.scheduled_values: dict[str, Tensor] = {}

    def __call__(self, module: "MethodModule", batch: dict[str, Any]) -> dict[str, Tensor]:
        """Returns the loss terms and their total, `loss`, which alone has a gradient."""
        layers = list(module.modules())
        if any(map(_runs_user_code, layers)):
            return module.add_total_loss(module.loss_terms(batch))
        inputs = {name: value for name, value in batch.items() if isinstance(value, Tensor)}
        scheduled = {name: batch["image"].new_full((), n) for name, n in module.scheduled().items()}

        def run_step(*tensors: Tensor) -> _StepResult:
            self.scheduled_values = dict(zip(scheduled, tensors[len(inputs) :], strict=True))
            try:
                graph_batch = dict(zip(inputs, tensors, strict=False))
                terms = module.add_total_loss(module.loss_terms(graph_batch))
            finally:
                self.scheduled_values = {}
            parameters: list[Tensor] = [p for p in module.parameters() if p.requires_grad]
            gradients = torch.autograd.grad(terms["loss"], parameters, allow_unused=True)
            used = {p: g for p, g in zip(parameters, gradients, strict=True) if g is not None}
            return {name: term.detach() for name, term in terms.items()}, used

        cache_key = (
            [*inputs, *scheduled],
            dict(module.loss_weights),
            getattr(module, "stage", 1),
            _describe_layers(layers),
        )
        terms, gradients = self._replay(
            run_step, [*inputs.values(), *scheduled.values()], cache_key
        )
        loss = _PrecomputedGradients.apply(terms["loss"], list(gradients.values()), *gradients)
        return terms | {"loss": loss}


def can_capture_graph(module: "MethodModule") -> bool:
    """Returns whether this fit can replay its steps.

    DDP's gradient hooks cannot be captured, even on one device. Deterministic and anomaly modes
    synchronize with the GPU, and float16 must scale its loss before the gradients are computed.
    """
    return (
        module.is_fitting
        and module.device.type == "cuda"
        and isinstance(module.trainer.strategy, SingleDeviceStrategy)
        and module.trainer.precision == "32-true"
        and not torch.are_deterministic_algorithms_enabled()
        and not torch.is_anomaly_enabled()
        and not torch.compiler.is_compiling()
    )


def _runs_user_code(layer: nn.Module) -> bool:
    """Whether it has a hook, or is a user's layer that does not declare itself `replayable`."""
    # torch has no public way to list hooks. tests/methods/test_cuda_graph.py covers each kind.
    return bool(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or any(p is not None and p._backward_hooks for p in layer._parameters.values())
        or not vars(type(layer)).get("replayable", is_library_layer(layer))
    )


def _describe_layers(layers: list[nn.Module]) -> list[object]:
    """Lists what a callback may change between steps, by freezing a layer or replacing a tensor."""
    # It runs at every step, and the public iterators are slower than these dicts.
    return [(layer.training, vars(layer).get("settings")) for layer in layers] + [
        (tensor.data_ptr(), tensor.requires_grad)
        for layer in layers
        for tensor in (*layer._parameters.values(), *layer._buffers.values())
        if tensor is not None
    ]
