"""Exports a trained model as a shareable checkpoint or an ONNX graph."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from faceparts.errors import UserError
from faceparts.inference.network import (
    CustomClasses,
    compute_embeddings,
    compute_part_outputs,
    get_input_shape,
    has_traceable_yaw,
)
from faceparts.io.checkpoints import Checkpoint, write_checkpoint
from faceparts.io.files import write_atomically
from faceparts.training import checkpoints, landmark_probe
from faceparts.training.export import redact_checkpoint
from faceparts.types import Segmenter

_BUILT_IN_CLASSES = CustomClasses()
_EXAMPLE_BATCH_SIZE = 7  # the exporter would treat a batch size of 1 as a constant


def export_model(
    source: str | None,
    output_path: Path,
    half: bool = False,
    keep_digests: bool = False,
    classes: CustomClasses = _BUILT_IN_CLASSES,
) -> None:
    """Writes an ONNX graph if `output_path` ends in .onnx, and otherwise a checkpoint.

    Args:
        source: A run directory or a checkpoint; None for the newest finished run.
        output_path: The file to write.
        half: Whether a checkpoint stores its weights as float16.
        keep_digests: Whether a checkpoint keeps the digests of its training photos.
        classes: The user's classes that the checkpoint was trained with.
    """
    path = checkpoints.locate_checkpoint(source)
    checkpoint = checkpoints.read_checkpoint(path)
    if output_path.suffix.lower() == ".onnx":
        graph = convert_to_onnx(checkpoints.load_network(checkpoint, **classes._asdict()))
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(output_path) as stream:
            stream.write(graph)
        return
    if any(classes):  # copying weights needs no class, but a wrong one is still an error
        checkpoints.load_network(checkpoint, **classes._asdict())
    exported = _convert_to_half(checkpoint) if half else checkpoint
    exported = landmark_probe.embed_probe(path, checkpoint, exported)
    write_checkpoint(redact_checkpoint(exported, keep_digests=keep_digests), output_path)


def _convert_to_half(checkpoint: Checkpoint) -> Checkpoint:
    """Casts weights to float16, except a tensor that would overflow. Loading casts them back."""
    weights = {
        key: value.half() if value.is_floating_point() and value.half().isfinite().all() else value
        for key, value in checkpoint["state_dict"].items()
    }
    return checkpoint | {"state_dict": weights}


class _NamedOutputs(nn.Module):
    """Returns, by name, every output that a network computes from an image alone."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        network = self.network
        if isinstance(network, Segmenter):
            parts, hierarchy = compute_part_outputs(network, images)
            outputs = vars(parts) | (vars(hierarchy) if hierarchy else {})
        else:
            outputs = {"identity": compute_embeddings(network, images)}
            if has_traceable_yaw(network):
                outputs["yaw"] = network.estimate_yaw(images)
        return {name: value for name, value in outputs.items() if value is not None}


def convert_to_onnx(network: nn.Module) -> bytes:
    """Returns a graph whose input `images` is [B, C, S, S] crops in [0, 1], for any B."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("ONNX export needs extra packages: pip install 'faceparts[onnx]'.")
    from onnxscript import optimizer

    if not network.state_dict():
        raise UserError("This model has no weights, so there is no network to export.")
    module = _NamedOutputs(network).eval()
    example = torch.rand(_EXAMPLE_BATCH_SIZE, *get_input_shape(network))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (example,),
            input_names=["images"],
            output_names=list(module(example)),
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            optimize=False,  # it treats constants of 1e-8 and less as 0, and so removes epsilons
            verbose=False,
        )
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # holds stack traces with local paths
    return bytes(program.model_proto.SerializeToString())
