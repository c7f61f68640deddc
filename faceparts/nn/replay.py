"""Captures a function's GPU kernels as one CUDA graph, and replays it.

A training step launches about a thousand small kernels, and Python takes far longer to launch them
than the GPU takes to run them. A graph launches them in one call, but repeats them exactly: the
function must not synchronize with the GPU, and every Python value that it reads becomes a constant.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")
WARM_UP_CALLS = 3  # eager calls before a capture, which compile kernels and upload constants


class GraphReplay(Generic[Result]):
    """Caches one graph. A call with another signature, such as a short last batch, runs eagerly."""

    def __init__(self) -> None:
        self._captured_signature: object = None
        self._last_signature: object = None
        self._repeat_count = 0

    def __reduce__(self) -> Any:
        return type(self), ()  # a graph is valid only for the tensors that it captured

    def __call__(
        self, function: Callable[..., Result], inputs: list[Tensor], cache_key: object
    ) -> Result:
        """Returns `function(*inputs)`, in tensors that the next call overwrites.

        Args:
            function: Runs eagerly if `inputs` are not on a CUDA device.
            inputs: Copied into the graph's static inputs before each replay.
            cache_key: Identifies everything else that `function` depends on, except the contents
                of other tensors. When it changes, the graph is captured again.
        """
        if not inputs[0].is_cuda:
            return function(*inputs)
        signature = cache_key, [(tensor.shape, tensor.dtype, tensor.device) for tensor in inputs]
        self._repeat_count = self._repeat_count + 1 if signature == self._last_signature else 0
        self._last_signature = signature
        if signature != self._captured_signature:
            if self._repeat_count < WARM_UP_CALLS:
                return function(*inputs)
            self._capture_graph(function, inputs)
            self._captured_signature = signature
        torch._foreach_copy_(self._inputs, inputs)
        self._graph.replay()
        return self._result

    def _capture_graph(self, function: Callable[..., Result], inputs: list[Tensor]) -> None:
        self._inputs = [tensor.clone() for tensor in inputs]
        self._graph = torch.cuda.CUDAGraph()
        # A separate stream, since graphs on one stream would share cuBLAS's workspace.
        stream = torch.cuda.Stream(inputs[0].device)
        # Thread-local mode, since a DataLoader's thread may pin memory during the capture.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._result = function(*self._inputs)
