"""Trains the shipped detector. `make detector` runs it, and docs/detector.md lists its data."""

from pathlib import Path

import torch
from jsonargparse import auto_cli

from faceparts.detection.network import Detector
from faceparts.io.files import write_atomically
from tools.detector.collage import CollageGenerator
from tools.detector.collect import collect_source_images
from tools.detector.loop import run_training
from tools.detector.sources import SourceImages

_SNAPSHOT_INTERVAL = 250  # steps


def save_weights(detector: Detector, path: Path) -> None:
    state = {k: v.half() if v.is_floating_point() else v for k, v in detector.state_dict().items()}
    with write_atomically(path) as stream:
        torch.save(state, stream)


def main(
    fairface: Path,
    london: Path,
    out: Path,
    share: Path = Path("/usr/share"),
    work_directory: Path = Path("runs/detector"),
    initial_weights: Path | None = None,
    steps: int = 6_000,
) -> None:
    """Trains the face detector.

    Args:
        fairface: FairFace's directory. Only the images in `train/` are used.
        london: The London Set's directory.
        out: Path of the weights file to write.
        share: The directory that Debian's lomiri-wallpapers-16.04 and openclipart-png install to.
        work_directory: Receives the labelled sources, which a later run reuses, and the latest
            snapshot of the weights.
        initial_weights: A weights file to fine-tune. Without it the weights start random.
        steps: Number of optimizer steps, of eight scenes each.
    """
    work_directory.mkdir(parents=True, exist_ok=True)
    if not (archive_path := work_directory / "sources.zip").exists():
        collect_source_images(fairface, london, share).save(archive_path)
    generator = CollageGenerator(SourceImages.load(archive_path), seed=0)
    torch.manual_seed(0)
    detector = Detector()
    if initial_weights:
        detector.load_state_dict(torch.load(initial_weights, weights_only=True))
    for step in run_training(detector, generator, steps):
        if step % _SNAPSHOT_INTERVAL == 0:
            save_weights(detector, work_directory / "snapshot.pt")
    save_weights(detector, out)


if __name__ == "__main__":
    auto_cli(main, as_positional=False)
