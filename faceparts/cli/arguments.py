"""Argument parsing that the commands share. Help is printed before torch is imported."""

import argparse
from typing import NoReturn

from faceparts.errors import UserError


class Parser(argparse.ArgumentParser):
    """The parser of a command that takes no config. It raises UserError instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def add_checkpoint_arguments(self, default: str) -> None:
        """Adds `--run_dir` and `--ckpt_path`, either of which sets `weights`."""
        weights = self.add_mutually_exclusive_group()
        weights.add_argument("--run_dir", dest="weights", metavar="DIR", help="a finished run")
        weights.add_argument(
            "--ckpt_path", dest="weights", metavar="FILE", help=f"default: {default}"
        )


DATA_HELP = """\
  --data.dataset NAME      rendered (the default), folder, a public set, or your own mine.read
  --data.root DIR          the data set's directory; docs/data.md has the layouts"""


def handle_help_flags(command: str, argv: list[str], help_text: str) -> list[str]:
    """Prints a LightningCLI command's help and exits if `argv` asks for it, or else returns `argv`."""
    if "--help-all" in argv:
        from faceparts.training.experiment import Experiment

        Experiment(command, ["--help" if word == "--help-all" else word for word in argv])
    if {"--help", "-h"} & set(argv):
        print(help_text)
        print("  --print_config           print the value of every setting, as a config")
        print("  --help-all               explain every setting, Lightning's too")
        raise SystemExit(0)
    return argv
