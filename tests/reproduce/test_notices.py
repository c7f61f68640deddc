import sys
from pathlib import Path

from faceparts.reproduce import plan, report
from tests.support import run_command

FAKE_INTERPRETER = """#!/bin/sh
printf 'Data: rendered.\\nEpoch 1/1\\nTraining %s.\\n' "$4" >&2
"""


def test_reproduce_prints_each_notice_once_and_all_progress(monkeypatch, capsys):
    interpreter = Path("python").absolute()
    interpreter.write_text(FAKE_INTERPRETER)
    interpreter.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(interpreter))

    class Table:
        format_markdown = staticmethod(str)

    def run_two_rows(request):
        for row_name in ("first", "second"):
            plan._run_command("fit", row_name)
        return Table, "", ""

    monkeypatch.setattr(report, "create_report", run_two_rows)
    run_command("reproduce", "table2")
    assert capsys.readouterr().err.splitlines() == [
        "Data: rendered.",
        "Epoch 1/1",
        "Training first.",
        "Epoch 1/1",
        "Training second.",
    ]
