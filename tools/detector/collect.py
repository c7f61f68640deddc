"""Collects the source images: labelled faces, and photos and drawings without faces."""

from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngImageFile
from tqdm import tqdm

from faceparts.data.rendered import portraits
from faceparts.errors import UserError
from faceparts.io import images
from tools.detector import teacher
from tools.detector.sources import Levels, SourceImages, build_pyramid

# Only images under CC0 or CC BY, or in the public domain.
_WALLPAPER_PATTERNS = ("*_by_Aitzol_*", "*_by_freespace.*", "seeding_*", "umang_*", "Wine_*")
_SCIKIT_IMAGE_FILES = (
    "brick.png chelsea.png clock_motion.png coffee.png coins.png grass.png gravel.png ihc.png "
    "rocket.jpg text.png"
).split()
_CLIP_ART_CATEGORIES = (
    "animals buildings containers decorations education electronics food office plants recreation "
    "science tools transportation"
).split()
_RENDERED_PERSON_COUNT = 200


def collect_source_images(fairface: Path, london: Path, share: Path) -> SourceImages:
    """Reads and labels the images that docs/detector.md lists. See `tools.train_detector`."""
    photos = _glob_files(share / "backgrounds", *_WALLPAPER_PATTERNS)
    photos += [Path(str(files("skimage.data") / name)) for name in _SCIKIT_IMAGE_FILES]
    photos += _glob_files(Path(str(files("sklearn.datasets.images"))), "*.jpg")
    drawings = _glob_files(
        share / "openclipart/png", *(f"{name}/**/*.png" for name in _CLIP_ART_CATEGORIES)
    )
    rendered = portraits.build_listing(_RENDERED_PERSON_COUNT, varied=True).records
    sources = [  # each with the input width at which the teacher is most accurate, and a tile size
        (map(images.load_image, _glob_files(fairface, "**/train/*.jpg")), 80, 80),
        (map(images.load_image, _glob_files(london, "*/*.jpg")), 176, 176),
        ((record.render(56).image for record in rendered if record.render), 80, 80),
    ]
    labelled = [
        [
            portrait
            for photo in tqdm(source, "Labelling", mininterval=10)
            if (portrait := teacher.label_portrait(photo, teacher_width, tile_size))
        ]
        for source, teacher_width, tile_size in sources
    ]
    return SourceImages(
        labelled,
        source_weights=[0.85, 0.12, 0.03],
        photos=[build_pyramid(images.load_reduced(path, 700)[0]) for path in photos],
        cutouts=_load_cutouts(drawings),
    )


def _glob_files(directory: Path, *patterns: str) -> list[Path]:
    if not (paths := sorted(path for pattern in patterns for path in directory.glob(pattern))):
        raise UserError(f"No file in {directory} matches {patterns[0]}. See docs/detector.md.")
    return paths


def _load_cutouts(paths: Iterable[Path]) -> list[Levels]:
    """Loads the drawings in which the teacher detects no face."""
    pyramids = []
    for path in paths:
        with PngImageFile(path) as image:  # Image.open raises on the few very large files
            if image.width * image.height > 10**6:
                continue
            drawing = image.convert("RGBA")
        drawing.thumbnail((128, 128), Image.Resampling.BILINEAR)
        if min(drawing.size) >= 16 and not teacher.has_face(drawing):
            pyramids.append(build_pyramid(drawing))
    return pyramids
