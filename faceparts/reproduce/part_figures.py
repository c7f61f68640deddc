"""HP-Capsule's Fig. 4 to 7, 9 and 10."""

import torch
from torch.nn import functional

from faceparts import draw
from faceparts.inference import explorer
from faceparts.reproduce import model_internals
from faceparts.reproduce.figure import (
    Figure,
    FigureContext,
    filter_rows,
    stack_labelled_images,
    tile_image_row,
)
from faceparts.types import Parts, Segmenter
from faceparts.viz.pages import encode_data_url

_EXPLORER_IMAGE_SIZE = 256


@filter_rows(lambda network: isinstance(network, Segmenter))
def draw_segmentations(context: FigureContext) -> Figure:
    rows = {"Input": tile_image_row(context.sample_faces(8)["image"])}
    for name in context.runs:
        images = context.select_rows(name).sample_faces(8)["image"]
        # The module's `forward` is what `test` scores, and a subclass may override it.
        rows[name] = tile_image_row(draw.overlay(images, context.load_module(name)(images).labels))
    caption = "Each method's parts on held-out faces (Fig. 6, 9 and 10)."
    return Figure("parts", caption, stack_labelled_images(rows))


@filter_rows(model_internals.is_hpcapsule)
def draw_templates(context: FigureContext) -> Figure:
    rows = {
        name: draw.sheet(model_internals.render_templates(context.load_network(name))[:50], 25, 40)
        for name in context.runs
    }
    caption = "The first 50 templates; blue is below the VAF's threshold (Fig. 4)."
    return Figure("templates", caption, stack_labelled_images(rows))


@filter_rows(model_internals.is_hpcapsule)
def draw_heat_maps(context: FigureContext) -> Figure:
    network = context.load_network(context.last_row_name)
    images = context.sample_faces(256)["image"]
    heat_maps, ranking = model_internals.compute_heat_maps(network, images)
    indices = ranking[:12]
    heat_maps = (heat_maps / (heat_maps.amax((1, 2), keepdim=True) + 1e-9))[indices, None]
    mean_face = images.mean(0).expand(len(indices), -1, -1, -1)
    overlays = torch.lerp(mean_face, torch.tensor([1.0, 0.1, 0])[:, None, None], 0.85 * heat_maps)
    templates = model_internals.render_templates(network)[indices]
    rows = {
        "Template": tile_image_row(functional.interpolate(templates, images.shape[-1]), 64),
        "Heat map": tile_image_row(overlays, 64),
    }
    caption = "The most detailed subparts, and their heat maps over the mean face (Fig. 5)."
    return Figure("heat-maps", caption, stack_labelled_images(rows))


@filter_rows(model_internals.is_hpcapsule)
def draw_hierarchy(context: FigureContext) -> Figure:
    network = context.load_network(context.last_row_name)
    images = context.sample_faces(6)["image"]
    parts = network.segment(images)
    reconstructions = model_internals.reconstruct_images(network, images)
    rows = {"Input": tile_image_row(images), "Reconstruction": tile_image_row(reconstructions)}
    for index, part_map in enumerate(parts.maps.split(1, dim=1)):
        rows[f"Part {index + 1}"] = tile_image_row(images * (0.2 + 0.8 * part_map))

    large_images, large_maps = (
        functional.interpolate(x, _EXPLORER_IMAGE_SIZE, mode="bilinear")
        for x in (images, parts.maps)
    )
    overlays = draw.overlay(large_images, Parts.from_maps(large_maps).labels, outlines=True)
    faces = [
        explorer.serialize_face(
            draw.to_pil_image(image), encode_data_url(draw.to_pil_image(overlay)), labels, subparts
        )
        for image, overlay, labels, subparts in zip(
            large_images,
            overlays,
            parts.labels,
            explorer.encode_subparts(network.parse(images)),
            strict=True,
        )
    ]
    return Figure(
        "hierarchy",
        "Faces, their reconstructions and their parts (Fig. 7).",
        stack_labelled_images(rows),
        {"bank": explorer.serialize_templates(network), "faces": faces},
    )
