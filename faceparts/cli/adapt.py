"""`faceparts adapt`: teaches the weights a user's own classes or landmarks."""

from faceparts.cli.arguments import Parser


def main(arguments: list[str]) -> None:
    parser = Parser(
        "faceparts adapt",
        description="Learn your own classes or landmarks from one or a few labelled photos.",
        epilog="DIR holds a labels.csv with the columns file and part_mask, or file, x0, y0 and so "
        "on. See docs/adapt.md.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--data.root", dest="root", required=True, metavar="DIR", help="the labelled photos")
    add("--out", required=True, metavar="FILE", help="the checkpoint to write")
    parser.add_checkpoint_arguments(default="the shipped weights")
    add("--data.dataset", dest="dataset", default="folder", metavar="NAME", help="default: folder")
    add("--data.subset", dest="subset", metavar="NAME", help="docs/data.md lists each set's")
    add("--data.layout", dest="layout", metavar="ROLES", help="which directories are people")
    add(
        "--data.crop",
        dest="crop",
        choices=("auto", "detect", "none"),
        default="auto",
        help="auto: use the data's boxes, else the detector; none: the images are face crops",
    )
    add(
        "--data.crop_scale",
        dest="crop_scale",
        type=float,
        metavar="X",
        help="predict classes in a crop that is 1 to 2 times as wide; default: as the masks need",
    )
    add("--steps", type=int, metavar="N", help="default: 100 to 200, by the number of photos")
    add("--seed_everything", dest="seed", type=int, default=0, metavar="N", help="default: 0")
    options = vars(parser.parse_args(arguments))
    from faceparts.adaptation.command import adapt

    model = adapt(source=options.pop("weights"), **options)
    parts = zip(model.part_labels, model.part_names, strict=True)
    labels = (str(n) if name == f"class {n}" else f"{n} ({name})" for n, name in parts)
    print(f"Wrote {options['out']}, whose labels are {', '.join(labels)}.")
    print(f"Next: faceparts predict PHOTO --ckpt_path {options['out']} --out DIR")
