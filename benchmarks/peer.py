"""Runs the processes that a benchmark measures side by side with its own."""

import json
import subprocess
import venv
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).parent.parent
MEDIAPIPE_VERSION = "0.10.21"  # its wheel holds the face mesh's weights
# It requires NumPy 1, so it cannot share the project's environment.
_MEDIAPIPE_ENVIRONMENT = REPOSITORY / "build" / f"mediapipe-{MEDIAPIPE_VERSION}"
_MEDIAPIPE_PYTHON = _MEDIAPIPE_ENVIRONMENT / "bin" / "python"


class Worker(subprocess.Popen):
    """A child process that answers each line of JSON with another. It exits when stdin closes."""

    def __init__(self, *command: object, **options: Any) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        super().__init__(list(map(str, command)), text=True, **pipes, **options)

    def send_request(self, *arguments: object) -> None:
        print(json.dumps(arguments, default=str), file=self.stdin, flush=True)

    def read_response(self) -> Any:
        if not (line := self.stdout.readline()):
            raise RuntimeError(f"{self.args} exited with status {self.wait()}.")
        return json.loads(line)

    def call(self, *arguments: object) -> Any:
        self.send_request(*arguments)
        return self.read_response()


def install_mediapipe() -> None:
    """Creates MediaPipe's virtual environment in build/, unless it exists."""
    marker = _MEDIAPIPE_ENVIRONMENT / ".installed"
    if not marker.exists():
        venv.create(_MEDIAPIPE_ENVIRONMENT, symlinks=True, with_pip=True)
        requirement = f"mediapipe=={MEDIAPIPE_VERSION}"
        install = [_MEDIAPIPE_PYTHON, "-m", "pip", "install", "--no-compile", requirement]
        subprocess.run(install, check=True)
        marker.touch()


def start_mediapipe() -> Worker:
    """Starts `mediapipe_worker.py`, which inherits this process's CPU affinity."""
    return Worker(_MEDIAPIPE_PYTHON, "-I", Path(__file__).with_name("mediapipe_worker.py"))
