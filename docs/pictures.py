"""`python -m docs.pictures` renders the README's two images with the shipped weights."""

from pathlib import Path

import torch
from PIL import Image
from skimage import data
from torch.nn import functional

import faceparts
from faceparts import draw
from faceparts.data.rendered import portraits
from faceparts.reproduce.figure import stack_labelled_images, tile_image_row
from faceparts.types import Parts

CELL_SIZE = 160
YAWS = [-45, -30, -15, 15, 30, 45]


def render_hierarchy(photos: list[Image.Image]) -> Image.Image:
    model = faceparts.load()
    crops = model.crop(photos, crop="detect")
    faces, part_maps = (
        functional.interpolate(batch, CELL_SIZE, mode="bicubic").clamp(0, 1)
        for batch in (crops, model.segment(crops).maps)
    )
    part_labels = Parts.from_maps(part_maps).labels
    labeller = model.network.student.label_subparts
    subpart_labels = torch.stack(list(map(labeller, crops, part_labels))).long()
    subpart_labels += part_maps.shape[1] * (subpart_labels > 0)  # no subpart has a part's colour
    rows = {
        "Face": faces,
        "Dense subparts": draw.overlay(faces, subpart_labels, outlines=True),
        "The parts that they form": draw.overlay(faces, part_labels, outlines=True),
    }
    return stack_labelled_images(
        {name: tile_image_row(images, CELL_SIZE) for name, images in rows.items()}
    )


def render_views(photos: list[Image.Image]) -> Image.Image:
    model = faceparts.load("shipped-mvp")
    rows = [
        torch.cat([crop, model.synthesize(crop, YAWS)])
        for crop in model.crop(photos, crop="detect").split(1)
    ]
    captions = ["input", *(f"{yaw:+d}°" for yaw in YAWS)]
    return draw.tile_with_captions(torch.cat(rows), captions * len(rows), len(captions), CELL_SIZE)


if __name__ == "__main__":
    rendered = [
        record.render(CELL_SIZE).image for record in portraits.build_listing().records[-80::16]
    ]
    photos = [Image.fromarray(data.astronaut()), *rendered]  # NASA's, in the public domain
    render_hierarchy(photos).save(Path(__file__).with_name("hierarchy.jpg"), quality=85)
    render_views(photos[:2]).save(Path(__file__).with_name("views.jpg"), quality=85)
