"""`faceparts fit`: starts a run, or resumes an unfinished one."""

from faceparts.cli.arguments import DATA_HELP, handle_help_flags
from faceparts.io.plugins import is_import_path
from faceparts.training.command_line import CommandLine

HELP = f"""\
usage: faceparts fit [--config NAME] [--SETTING VALUE ...]

Train a method. After a kill, the same command resumes from the last whole epoch.

  --config NAME            a recipe (hpcapsule, hpcapsule-photos, mvp, paper/mvp, ...) or a YAML
                           file; repeat it to layer them. Default: hpcapsule
  --method CLASS           a PartsModule or ViewsModule of your own, such as mine.Mine
  --run_dir DIR            default: runs/NAME/<time>
  --seed_everything N      default: 0
{DATA_HELP}
  --data.image_size N      a crop's side in pixels, a multiple of 16
  --data.batch_size N      images per step on each device
  --trainer.max_epochs N   the length of training; an epoch is --data.steps_per_epoch steps
  --trainer.devices N      default: one GPU if there is one, or else the CPU
  --model.parts N          HP-Capsule: how many parts a face is split into
  --model.learning_rate X  the peak of the schedule
  --init_ckpt FILE         HP-Capsule: start from these weights, or from `shipped`
  --stage1_ckpt FILE       HP-Capsule: train stage 2 alone, from this autoencoder
  --ckpt_path FILE         continue another run's last.ckpt in a new directory
  --wandb.mode MODE        offline (the default), online or disabled"""

_IMPORT_PATH_KEYS = ("method", "model.encoder", "model.grouping", "data.dataset")
_MESSAGE_BY_STATUS = {
    "finished": "Finished: {0}\nScore it with `faceparts test --run_dir {0}{1}`.",
    "already_finished": "The run in {0} is already finished; nothing was changed.",
    "stopped_early": "Stopped before the end: {0}\nThe same command resumes from the last whole epoch.",
    "fast_dev_run": "The fast_dev_run steps ran. Nothing was saved.",
}
_DENSE_HINT = (
    "With the five standard parts, the last stage traces them on the same photos: "
    "`faceparts fit --config hpcapsule-dense --init_ckpt {0}`."
)


def main(argv: list[str]) -> None:
    argv = handle_help_flags("fit", argv, HELP)
    from faceparts.training.fit import fit

    if result := fit(argv):
        run_directory = result.run and result.run.path
        print(_MESSAGE_BY_STATUS[result.status].format(run_directory, _format_import_flags(argv)))
        if result.status == "finished" and CommandLine(argv).recipe_name == "hpcapsule-photos":
            print(_DENSE_HINT.format(run_directory))


def _format_import_flags(argv: list[str]) -> str:
    """Returns the flags that name the user's code, which `test` needs again."""
    command_line = CommandLine(argv)
    settings = {key: command_line.get_setting(key) for key in _IMPORT_PATH_KEYS}
    return "".join(f" --{key} {value}" for key, value in settings.items() if is_import_path(value))
