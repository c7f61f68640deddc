import re
import subprocess
import sys

import pytest

from faceparts import cli


def get_help(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        cli.main(list(arguments))
    assert not exit_info.value.code
    return capsys.readouterr().out


@pytest.mark.parametrize("command", ["fit", "test", "prepare", "score"])
def test_help_is_one_screen_of_settings_that_exist(command, capsys):
    short_help, full_help = (
        get_help(capsys, command, "--help"),
        get_help(capsys, command, "--help-all"),
    )
    assert len(short_help.splitlines()) <= 24
    assert all(option in full_help for option in set(re.findall(r"--[a-z][\w.]+", short_help)))
    assert "--trainer.gradient_clip_val" in full_help


def test_the_package_and_help_do_not_import_numpy():
    code = "import sys, faceparts.cli as c\ntry: c.main(['fit', '--help'])\n"
    code += "finally: assert 'numpy' not in sys.modules"
    assert "--run_dir" in subprocess.check_output([sys.executable, "-c", code], text=True)
