"""`faceparts score`: scores another method's label images."""

from faceparts.cli.arguments import DATA_HELP, handle_help_flags

HELP = f"""\
usage: faceparts score --parts DIR --data.dataset NAME --data.root DIR

Evaluate another method's label images with the metrics of `test`.

  --parts DIR              label PNGs named after the images, or the output of `predict`
  --out FILE               default: results.json in that directory
{DATA_HELP}
  --data.score_on SPLIT    test (the default), or val for tuning"""


def main(argv: list[str]) -> None:
    arguments = handle_help_flags("score", argv, HELP)
    from faceparts.cli.scores import report_results
    from faceparts.training.score import score_label_images

    report_results(*score_label_images(arguments))
