"""`faceparts test`: scores a checkpoint."""

from faceparts.cli.arguments import DATA_HELP, handle_help_flags

HELP = f"""\
usage: faceparts test [--run_dir DIR | --ckpt_path FILE] [--SETTING VALUE ...]

Score a model beside its trivial controls, on people whom it was not trained on. The settings are
the checkpoint's, unless you set others.

  --run_dir DIR            a finished run. Default: the newest under runs/
  --ckpt_path FILE         a checkpoint, `shipped` or `shipped-mvp`
  --out FILE               default: results.json beside it, under another name for other settings
  --data.score_on SPLIT    test (the default), or val for tuning
{DATA_HELP}
  --method CLASS           score it with a class of your own, such as mine.Mine"""


def main(argv: list[str]) -> None:
    argv = handle_help_flags("test", argv, HELP)
    from faceparts.cli.scores import report_results
    from faceparts.training.test import test

    report_results(*test(argv))
