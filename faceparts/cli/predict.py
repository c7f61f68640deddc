"""`faceparts predict`: runs a model on photos and videos."""

from argparse import BooleanOptionalAction
from pathlib import Path

from faceparts.cli.arguments import Parser
from faceparts.cli.class_options import add_class_options


def main(arguments: list[str]) -> None:
    parser = Parser(
        "faceparts predict", description="Segment each face's parts, or synthesize its other views."
    )
    parser.add_argument("inputs", nargs="+", type=Path, metavar="PHOTO_VIDEO_OR_DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_checkpoint_arguments(default="the shipped HP-Capsule weights; shipped-mvp is MVP's")
    parser.add_argument(
        "--crop",
        choices=("auto", "detect", "none"),
        default="auto",
        help="auto: frame faces as in training; detect: use the detector; none: use whole images",
    )
    parser.add_argument(
        "--boxes", type=Path, metavar="CSV", help="your own faces: file, box_x, box_y, box_w, box_h"
    )
    parser.add_argument(
        "--min_face_size",
        type=float,
        default=0,
        metavar="PIXELS",
        help="ignore faces of a smaller height, which also speeds up the search",
    )
    parser.add_argument(
        "--min_score", type=float, help="the score that a face must exceed, from 0 to 1 (0.9)"
    )
    parser.add_argument("--opacity", type=float, help="of the parts' tint, from 0 to 1")
    parser.add_argument(
        "--outlines", action=BooleanOptionalAction, default=True, help="draw the parts' borders"
    )
    parser.add_argument(
        "--gallery",
        action=BooleanOptionalAction,
        default=True,
        help="write the HTML gallery, with its overlays and close-ups",
    )
    parser.add_argument("--device", default="cpu", help="such as cuda")
    add_class_options(parser)
    options = parser.parse_intermixed_args(arguments)
    from faceparts.detection.detector import DEFAULT_MIN_SCORE
    from faceparts.draw import OPACITY
    from faceparts.inference.network import CustomClasses
    from faceparts.inference.predict import predict
    from faceparts.inference.writers import OutputOptions

    opacity = OPACITY if options.opacity is None else options.opacity
    predict(
        options.inputs,
        options.out.expanduser(),
        weights=options.weights,
        classes=CustomClasses(options.method, options.encoder, options.grouping),
        device=options.device,
        crop_mode=options.crop,
        boxes_path=options.boxes and options.boxes.expanduser(),
        options=OutputOptions(opacity, options.outlines, options.gallery),
        min_face_size=options.min_face_size,
        min_score=DEFAULT_MIN_SCORE if options.min_score is None else options.min_score,
    )
