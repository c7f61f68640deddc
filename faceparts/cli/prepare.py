"""`faceparts prepare`: crops and caches a data set, and writes a report on it."""

from faceparts.cli.arguments import DATA_HELP, handle_help_flags

HELP = f"""\
usage: faceparts prepare [--config NAME] --data.dataset NAME --data.root DIR

Crop and cache a data set, as `fit` would, and write its splits and a grid of sample crops.

  --config NAME            the recipe whose crops to make. Default: hpcapsule
{DATA_HELP}
  --data.crop MODE         auto (the default), detect, or none for images that are crops already
  --data.image_size N      a crop's side in pixels, a multiple of 16"""


def main(argv: list[str]) -> None:
    argv = handle_help_flags("prepare", argv, HELP)
    from faceparts.training.experiment import Experiment

    crops = Experiment("prepare", argv).datamodule.crops
    report_directory = crops.write_report()
    print("\n".join(crops.format_summary()))
    for name in ("manifest.csv", "summary.json", "contact-sheet.png"):
        print(report_directory / name)
