"""The `faceparts` command: each subcommand is a module here, imported only when it is run."""

import logging
import re
import sys
from importlib import import_module
from typing import NoReturn

from faceparts.cli.allocator import retain_freed_memory
from faceparts.errors import UserError
from faceparts.version import VERSION

USAGE = """\
usage: faceparts COMMAND [options]

  fit        train:             fit --config hpcapsule [--data.dataset NAME --data.root DIR]
  test       score a run:       test [--run_dir DIR | --ckpt_path FILE]
  predict    run on photos:     predict PHOTO_VIDEO_OR_DIR... --out DIR
  adapt      your own classes:  adapt --data.dataset folder --data.root DIR --out FILE
  compare    runs and seeds:    compare RUN... [--out DIR]
  reproduce  a table or sweep:  reproduce NAME_OR_FILE [--out DIR]
  export     weights or ONNX:   export --run_dir DIR --out FILE
  prepare    crop and cache:    prepare --data.dataset NAME --data.root DIR
  score      score other masks: score --parts DIR --data.dataset NAME --data.root DIR

`faceparts COMMAND --help` lists a command's options. `faceparts --version` prints the version."""
# torch has an exception class for CUDA alone. Its CPU and MPS allocators raise a plain RuntimeError,
# so only the text tells them from a bug, which must keep its traceback.
_OUT_OF_MEMORY_PATTERN = re.compile("out of memory|can't allocate memory|not enough memory")
COMMANDS = ("fit", "test", "predict", "adapt", "compare", "reproduce", "export", "prepare", "score")


def run_command(name: str, argv: list[str]) -> None:
    if name not in COMMANDS:
        raise UserError(f"There is no command {name!r}. Use one of: {', '.join(COMMANDS)}.")
    import_module(f"faceparts.cli.{name}").main(argv)


def main(argv: list[str] | None = None) -> None:
    """Runs a command, and reports an error that the user can fix in one line, with no traceback."""
    name, *command_argv = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("--help", "-h", "--version"):
        print(f"faceparts {VERSION}" if name == "--version" else USAGE)
        return
    retain_freed_memory()
    log = logging.getLogger("faceparts")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        run_command(name, command_argv)
    except UserError as error:
        _exit_with_error(str(error), error.status)
    except OSError as error:  # such as a full disk or a read-only directory
        location = f" ({error.filename})" if error.filename else ""
        _exit_with_error(
            f"{error.strerror or error}{location}. Fix that and run the command again.", 1
        )
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY_PATTERN.search(str(error)):
            raise
        _exit_with_error(
            "There is not enough memory. Lower --data.batch_size or --data.image_size.", 1
        )
    except KeyboardInterrupt:
        _exit_with_error("Interrupted.", 130)


def _exit_with_error(message: str, status: int) -> NoReturn:
    print(f"faceparts: {message}", file=sys.stderr)
    raise SystemExit(status)
