"""Computes the values that format2.tar.xz stores under `expected/`.

Changing an input or a key here invalidates those values.
"""

import contextlib

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook


def resize_crops(crops, image_size, channel_count):
    """Converts [B, 3, H, W] uint8 crops to [B, channel_count, S, S] floats from 0 to 1."""
    images = torch.nn.functional.adaptive_avg_pool2d(torch.from_numpy(crops) / 255, image_size)
    return images if channel_count == 3 else images.mean(1, keepdim=True)


def compute_outputs(model, crops, description):
    """Returns the outputs of the public API as arrays, by name.

    Args:
        model: The result of `faceparts.load`.
        crops: The contents of `inputs/crops.npy`.
        description: The contents of `expected/NAME.json`: the model's `channel_count`, and the
            API `methods` that it supports.
    """
    images = resize_crops(crops, model.image_size, description["channel_count"])
    methods, outputs = description["methods"], {}
    if "segment" in methods:
        parts = model.segment(images)
        outputs["maps"] = parts.maps[..., ::2, ::2]
        if parts.points is not None:
            outputs["points"] = parts.points
        (face,) = model.find(images[0], crop="none")
        if face.landmarks is not None:
            outputs["landmarks"] = face.landmarks
    if "parse" in methods:
        hierarchy = model.parse(images)
        for name in ("presence", "positions", "relations"):
            outputs[name] = getattr(hierarchy, name)
    if "embed" in methods:
        outputs["embedding"] = model.embed(images)
    if "synthesize" in methods:
        outputs["synthesis"] = model.synthesize(images, [-30, 15])
    if "estimate_yaw" in methods:
        outputs["yaw"] = model.estimate_yaw(images)
    return {name: output.numpy() for name, output in outputs.items()}


@contextlib.contextmanager
def record_optimizer_state():
    """Yields a list that receives a row for each parameter with restored optimizer state.

    A row holds the parameter's size and L1 norm, its learning rate, and the L1 norm of each of
    its state tensors. Rows are sorted, so they depend on neither parameter names nor group order.
    They are recorded before an optimizer's first step, when only a restored optimizer has state.
    """
    rows, seen_optimizers = [], set()

    def record_rows(optimizer, args, kwargs):
        if optimizer in seen_optimizers:
            return
        seen_optimizers.add(optimizer)
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if state := optimizer.state.get(parameter):
                    norms = sorted(_compute_l1_norm(value) for value in state.values())
                    size = parameter.numel()
                    rows.append([size, _compute_l1_norm(parameter), *norms, float(group["lr"])])
        rows.sort()

    with register_optimizer_step_pre_hook(record_rows):
        yield rows


def _compute_l1_norm(value):
    return float(torch.as_tensor(value).detach().double().abs().sum())
