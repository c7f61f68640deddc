"""`faceparts export`: saves a model for sharing, or for another runtime."""

from pathlib import Path

from faceparts.cli.arguments import Parser
from faceparts.cli.class_options import add_class_options
from faceparts.errors import UserError


def main(arguments: list[str]) -> None:
    parser = Parser(
        "faceparts export",
        description="Save a model without its training state, or any trace of its training photos.",
    )
    parser.add_checkpoint_arguments(default="the newest finished run")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="a checkpoint, or NAME.onnx"
    )
    parser.add_argument(
        "--half", action="store_true", help="store a checkpoint's weights as float16"
    )
    parser.add_argument(
        "--keep_digests",
        action="store_true",
        help="keep the training photos' digests for `test`'s leak guard; they reveal whether a "
        "photo was trained on, so use this only for public photos",
    )
    add_class_options(parser)
    options = parser.parse_args(arguments)
    output_path = options.out.expanduser()
    if output_path.exists():
        raise UserError(f"--out {output_path} exists. Remove it, or pass another --out.")
    for name in ("half", "keep_digests"):
        if getattr(options, name) and output_path.suffix.lower() == ".onnx":
            raise UserError(f"--{name} applies only to checkpoints. Omit it for ONNX.")
    from faceparts.inference.export import export_model
    from faceparts.inference.network import CustomClasses

    classes = CustomClasses(options.method, options.encoder, options.grouping)
    export_model(options.weights, output_path, options.half, options.keep_digests, classes)
    print(f"Wrote {output_path} ({output_path.stat().st_size / 1e6:.1f} MB).")
