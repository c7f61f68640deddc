"""Kills runs at random moments: `python -m benchmarks.kills [KILLS]`.

Each run is restarted with the same command until it finishes, and must then match an uninterrupted run
bit for bit. Epochs are short, so that many signals arrive during a save or near the stage switch.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from faceparts.training import checkpoints

FIT_ARGUMENTS = """fit --config hpcapsule --data.people 8 --data.image_size 32 --data.batch_size 8
    --model.width 8 --data.steps_per_epoch 4 --trainer.max_epochs 30 --model.stage_two_share 0.5
    --wandb.mode disabled""".split()


def start_fit(run: Path) -> subprocess.Popen[bytes]:
    def restore_sigint_handler() -> None:  # a background job's children would ignore it
        signal.signal(signal.SIGINT, signal.default_int_handler)

    command = [sys.executable, "-m", "faceparts", *FIT_ARGUMENTS, "--run_dir", str(run)]
    devnull = subprocess.DEVNULL
    return subprocess.Popen(
        command, stdout=devnull, stderr=devnull, preexec_fn=restore_sigint_handler
    )


def kill_once(run: Path, rng: random.Random) -> str | None:
    """Returns the signal and the stage in which it killed the run, or None if the run finished."""
    config = run / "config.yaml"
    previous_time = config.exists() and config.stat().st_mtime_ns
    process = start_fit(run)
    while (
        process.poll() is None and (config.exists() and config.stat().st_mtime_ns) == previous_time
    ):
        time.sleep(0.01)  # nothing is written before this, while Python starts
    time.sleep(rng.uniform(0, 2))
    signal_number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
    process.send_signal(signal_number)
    status = process.wait()
    if (run / "finished.json").exists():
        return None
    assert status != 0, "an interrupted run exited with status 0"
    last = run / "checkpoints/last.ckpt"
    steps = checkpoints.read_checkpoint(last)[checkpoints.KEY]["steps"] if last.exists() else 0
    return f"{signal_number.name} in stage {1 + (steps >= 60)}"


def main() -> None:
    kill_count, rng, kills = (
        int(sys.argv[1]) if sys.argv[1:] else 30,
        random.Random(0),
        Counter[str](),
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["FACEPARTS_CACHE"] = f"{temporary_directory}/cache"
        reference_run = Path(temporary_directory, "reference_run")
        assert start_fit(reference_run).wait() == 0
        while kills.total() < kill_count:
            run = Path(temporary_directory, f"after-{kills.total()}-{rng.random()}")
            while kills.total() < kill_count and (outcome := kill_once(run, rng)):
                kills[outcome] += 1
            assert (run / "finished.json").exists() or start_fit(run).wait() == 0
            for name in ("best", "last"):
                weights = (
                    checkpoints.read_checkpoint(r / f"checkpoints/{name}.ckpt")["state_dict"]
                    for r in (run, reference_run)
                )
                torch.testing.assert_close(*weights, rtol=0, atol=0)
            assert (run / "metrics.csv").read_text() == (reference_run / "metrics.csv").read_text()
    print(
        f"{kills.total()} kills, and every run ended bit-identical: {dict(sorted(kills.items()))}"
    )


if __name__ == "__main__":
    main()
