"""`python -m benchmarks [SECTION...]` measures speed, and writes the tables into docs/speed.md.

Each section is also saved in reports/bench-SECTION/. Run it on an otherwise idle machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import peer

SECTIONS = {
    "api": ["prediction:benchmark_find"],
    "predict": ["prediction:benchmark_command"],
    "startup": ["prediction:benchmark_startup"],
    "tracking": ["prediction:benchmark_tracking"],
    "training": ["training:benchmark_hpcapsule"],
    "contention": ["contention:benchmark_two_fits"],
    "mvp": ["training:benchmark_mvp", "prediction:benchmark_mvp"],
    "kernel": ["kernel:benchmark_cpu"],
    "prepare": ["preparing:benchmark_cache"],
    "demo": ["training:benchmark_demo"],
    "scale": ["preparing:benchmark_scale"],
    "gpu": ["gpu:benchmark_kernel", "gpu:benchmark_step"],
}
_OPT_IN_SECTIONS = ("demo", "scale", "gpu")
_MEDIAPIPE_SECTIONS = {"api", "predict"}


def run_section(name: str, working_directory: str, photo_directory: Path | None) -> str:
    """Runs a section in a process of its own, and returns its Markdown."""
    environment = {
        "FACEPARTS_CACHE": f"{working_directory}/cache",
        "BENCHMARK_PHOTOS": str(photo_directory.resolve()) if photo_directory else "",
        "PYTHONPATH": str(peer.REPOSITORY),
        "TQDM_DISABLE": "1",
        "WANDB_MODE": "disabled",
    }
    functions = [*SECTIONS[name], "measure:print_machine"]
    code = f"import pkgutil\nfor f in {functions}: pkgutil.resolve_name('benchmarks.' + f)()"
    return subprocess.check_output(
        [sys.executable, "-c", code], cwd=working_directory, env=os.environ | environment, text=True
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        default=[name for name in SECTIONS if name not in _OPT_IN_SECTIONS],
        metavar="SECTION",
        help=f"any of {', '.join(SECTIONS)}; by default all but {', '.join(_OPT_IN_SECTIONS)}",
    )
    parser.add_argument(
        "--photos", type=Path, metavar="DIR", help="portraits for `api`, in place of rendered faces"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - SECTIONS.keys():
        parser.error(f"There is no section {unknown.pop()}. Use any of: {', '.join(SECTIONS)}.")
    if _MEDIAPIPE_SECTIONS.intersection(options.sections):
        peer.install_mediapipe()
    failed_sections = []
    with tempfile.TemporaryDirectory() as working_directory:
        for name in options.sections:
            start = time.perf_counter()
            try:
                text = run_section(name, working_directory, options.photos)
            except subprocess.CalledProcessError:  # its traceback is on stderr
                failed_sections.append(name)
                continue
            print(f"{text}\nSection {name} took {time.perf_counter() - start:.0f} s.", flush=True)
            report_directory = Path("reports", f"bench-{name}")
            report_directory.mkdir(parents=True, exist_ok=True)
            (report_directory / "table.md").write_text(text, encoding="utf-8")
            subprocess.run([sys.executable, "-m", "docs.tables", report_directory], check=True)
    if failed_sections:
        sys.exit(f"These sections failed: {', '.join(failed_sections)}.")


main()
