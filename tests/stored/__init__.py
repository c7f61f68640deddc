"""Files that earlier releases wrote, with their outputs. They represent the files that users keep,
so they are never regenerated.

Format 1: `METHOD.ckpt.xz` with `expected.npz`, and `runs.tar.xz`. Their weights are quantized.

Format 2: `format2.tar.xz`, written by commit 778b88a from rendered faces. It contains:

    finished/NAME/    A tested run directory of each recipe, of three variants and of a subclass.
    unfinished/NAME/  A resumable run directory of each trainable family.
    exports/          Exported checkpoints, in float32 and with `--half`.
    predictions/      The output directory of `predict` for `inputs/photos`.
    inputs/           Two face crops, as an array and as PNG files.
    expected/         The values that `measurements.py` computed with that commit.

To compress well, the weights and optimizer states were rounded to bfloat16, and large tensors
repeat their first values. Outputs, results and probes were computed afterwards. Backbones are
randomly initialized, and the photo recipes of HP-Capsule start from `finished/shipped-recipe`.
Previews, `stage1.ckpt` and, in finished runs, any `last.ckpt` over 2 MB are omitted.
"""

import lzma
import tarfile
from pathlib import Path

import torch

import faceparts

STORED_DIRECTORY = Path(__file__).parent
FORMAT_1_METHODS = ["hpcapsule", "factors", "scops", "mvp", "convnet", "handcrafted"]


def extract_format1_checkpoint(method, output_directory):
    """Decompresses the format-1 checkpoint of `method`, and returns its path."""
    path = output_directory / f"{method}.ckpt"
    path.write_bytes(lzma.decompress((STORED_DIRECTORY / f"{method}.ckpt.xz").read_bytes()))
    return path


def compute_format1_output(checkpoint_path):
    """Computes the flat array that `expected.npz` stores for a format-1 checkpoint."""
    model = faceparts.load(checkpoint_path)
    phases = torch.arange(model.channels * model.image_size**2, dtype=torch.float64) ** 1.1
    image = (
        (0.5 + 0.4 * (0.05 * phases).sin()).float().view(1, -1, model.image_size, model.image_size)
    )
    if model.channels == 3:
        return model.segment(image).maps[..., ::2, ::2].flatten().numpy()
    results = [model.embed(image)]
    if model.method == "mvp":
        results += [model.synthesize(image, 30), model.estimate_yaw(image)]
    return torch.cat([result.flatten() for result in results]).numpy()


def extract_format1_runs():
    """Extracts the format-1 run directories into the working directory.

    `pixels0` and `pixels1` are finished and tested, and `unfinished` is resumable.
    """
    with tarfile.open(STORED_DIRECTORY / "runs.tar.xz") as archive:
        archive.extractall(filter="data")


def extract_format2_archive(output_directory):
    """Extracts `format2.tar.xz`, and returns `output_directory`."""
    with tarfile.open(STORED_DIRECTORY / "format2.tar.xz") as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory
