import sys

import pytest

from faceparts import cli
from faceparts.reproduce import plan
from tests import support

_SIZE = "data.image_size"

build_full_size_arguments = plan.build_fit_arguments


@pytest.fixture
def commands(monkeypatch):
    """Runs `fit` and `test` in this process, at a tiny size, and lists the commands that ran.

    A row's own image size overrides the tiny one. A row with a `method` gets those of MVP.
    """
    command_names = []

    def build_tiny_arguments(request, spec, row):
        tiny_arguments = support.build_tiny_arguments("mvp" if row.method else row.config)[2:]
        row_arguments = plan.format_flags({k: v for k, v in row.set.items() if k == _SIZE})
        return [*build_full_size_arguments(request, spec, row), *tiny_arguments, *row_arguments]

    def run_in_process(name, *arguments):
        command_names.append(name)
        cli.main([name, *arguments])

    monkeypatch.setattr(plan, "build_fit_arguments", build_tiny_arguments)
    monkeypatch.setattr(plan, "_run_command", run_in_process)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    yield command_names
    sys.modules.pop("mine", None)


@pytest.fixture(scope="session")
def shared_runs(tmp_path_factory):
    """The option that lets tests reuse each other's runs. Those tests must not count commands."""
    return f"--runs={tmp_path_factory.mktemp('reproduce-runs')}"
