"""The Multi-View Perceptron's Fig. 1 and 3 to 6."""

import logging
import re

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from faceparts.evaluation.recognition import MIN_PERSON_COUNT
from faceparts.geometry import round_to_view
from faceparts.reproduce.figure import (
    Figure,
    FigureContext,
    add_legend,
    create_plot,
    filter_rows,
    stack_labelled_images,
    tile_image_row,
)
from faceparts.reproduce.model_internals import is_mvp, select_view_codes
from faceparts.types import Synthesizer

log = logging.getLogger(__name__)


def _load_views(context: FigureContext, person_count: int) -> list[tuple[Tensor, Tensor]]:
    """Returns the first scored people's images and yaws: one per view, under the neutral light."""
    datamodule, people = context.datamodule, []
    loader = datamodule.test_dataloader()[1]
    identities = datamodule.crops.person[loader.rows]
    for person in np.unique(identities)[:person_count]:
        faces = datamodule.as_floats(loader.fetch(loader.rows[identities == person]))
        images, yaws = faces["image"][faces["neutral"]], faces["yaw"][faces["neutral"]]
        indices = np.unique(round_to_view(yaws).numpy(), return_index=True)[1]
        people.append((images[indices], yaws[indices]))
    return people


def _render_synthesized_views(context: FigureContext, input_yaws: list[float]) -> Image.Image:
    """Renders one person per input yaw: the ground truth, then each run's synthesized views."""
    # One run may have a row for each layer. Its first row represents it.
    row_name_by_run = {run.directory: name for name, run in reversed(context.runs.items())}
    rows_by_person: list[dict[str, Image.Image]] = [{} for _ in input_yaws]
    for name in reversed(row_name_by_run.values()):
        label = re.sub(r" h\d$", "", name)
        people = _load_views(context.select_rows(name), len(input_yaws))
        for index, (images, yaws) in enumerate(people):
            source = images[(yaws - input_yaws[index]).abs().argmin()][None]
            outputs = context.load_network(name).synthesize(source.expand_as(images), yaws)
            rows_by_person[index] |= {
                f"Person {index + 1}: input, truth": tile_image_row(
                    torch.cat([source, images]), 96
                ),
                f"{index + 1}: {label}": tile_image_row(torch.cat([source, outputs]), 96),
            }
    return stack_labelled_images(
        {label: row for rows in rows_by_person for label, row in rows.items()}
    )


@filter_rows(lambda network: isinstance(network, Synthesizer))
def draw_spectrum(context: FigureContext) -> Figure:
    caption = "Every view of held-out people, synthesized from the input on the left (Fig. 1)."
    return Figure("spectrum", caption, _render_synthesized_views(context, [0, 30, -45]))


@filter_rows(lambda network: isinstance(network, Synthesizer))
def draw_unseen_views(context: FigureContext) -> Figure:
    caption = (
        "Training saw no face at 15 or 45 degrees. The second and third inputs are such views "
        "(Fig. 6)."
    )
    return Figure("unseen-views", caption, _render_synthesized_views(context, [0, 15, -45]))


@filter_rows(is_mvp)
def draw_features(context: FigureContext) -> Figure | None:
    """Tests Fig. 1's claim: identity features depend on the person, and view codes on the view."""
    plotted_features = None
    for row_name in context.runs:
        people = _load_views(context.select_rows(row_name), 40)
        if len(people) < MIN_PERSON_COUNT:
            log.info("Skipped the features of %s: it has a single scored person.", row_name)
            continue
        person = torch.cat([torch.full((len(yaws),), i) for i, (_, yaws) in enumerate(people)])
        images, yaws = (torch.cat(column) for column in zip(*people, strict=True))
        network = context.load_network(row_name)
        h2 = network.extract_features(images)["h2"]
        features = {"identity": h2, "view": select_view_codes(network, h2, images)}
        for name, vectors in features.items():
            for relation, labels in (("same_person", person), ("same_view", yaws)):
                if (similarity := _compute_mean_similarity(vectors, labels)) is not None:
                    context.table.values[row_name, f"{name}_{relation}"] = [similarity]
        plotted_features = {name: vectors[person < 4, :64] for name, vectors in features.items()}
    if plotted_features is None:
        return None

    plot, panels = create_plot(2)
    for axes, (name, vectors), colour_map in zip(
        panels, plotted_features.items(), ("Blues", "Oranges"), strict=True
    ):
        axes.imshow(vectors.numpy(), cmap=colour_map, aspect="auto", interpolation="nearest")
        axes.set(
            title=f"{name.capitalize()} features",
            xlabel="Unit",
            ylabel="Four people, each in every view",
        )
    caption = (
        "The first 64 identity units, and the view code that best reconstructs each image (Fig. 1)."
    )
    return Figure("features", caption, plot)


def _compute_mean_similarity(vectors: Tensor, labels: Tensor) -> float | None:
    """Returns the mean cosine of centred [N, D] vectors over the pairs with equal labels, if any."""
    unit_vectors = functional.normalize(vectors - vectors.mean(0))
    is_pair = (labels[:, None] == labels) & ~torch.eye(len(labels), dtype=torch.bool)
    return float((unit_vectors @ unit_vectors.T)[is_pair].mean()) if is_pair.any() else None


@filter_rows(is_mvp)
def draw_convergence(context: FigureContext) -> Figure:
    plot, (sample_axes, sparsity_axes, gradient_axes) = create_plot(3)
    for name, run in context.runs.items():
        history, is_weighted = run.directory.read_history(), "weighted" in name
        for axes, key, is_plotted in (
            (sample_axes, "train/image", not is_weighted),
            (sparsity_axes, "train/weights_near_zero", not is_weighted),
            (gradient_axes, "train/image", "20" in name),
        ):
            points = [(int(row["step"]), float(row[key])) for row in history if row.get(key)]
            if is_plotted and points:
                axes.plot(*zip(*points, strict=True), label=name)
    sample_axes.set(title="(a) Number of samples", ylabel="Reconstruction loss per pixel")
    sparsity_axes.set(title="(b) Sparsity", ylabel="Fraction of weights below 0.01")
    gradient_axes.set(title="(c) One sample or all", ylabel="Reconstruction loss per pixel")
    for axes in (sample_axes, sparsity_axes, gradient_axes):
        axes.set_xlabel("Step")
        add_legend(axes, axes)
    return Figure("convergence", "Training with the paper's network (Fig. 3).", plot)


def draw_by_view(context: FigureContext) -> Figure:
    """Plots each row's values in the columns that are keyed by a yaw."""
    table = context.table
    columns = sorted(
        (float(metric.rpartition("/")[2]), metric)
        for metric in table.spec.columns
        if "_by_yaw/" in metric
    )
    plot, axes = create_plot()
    for index, row in enumerate(table.spec.rows):
        means = ((yaw, table.compute_mean(row.name, metric)) for yaw, metric in columns)
        if points := [(yaw, mean) for yaw, mean in means if mean is not None]:
            style = "o-" if index < 10 else "s--"  # Matplotlib's colours repeat after ten
            axes.plot(*zip(*points, strict=True), style, label=row.name, markersize=3)
    axes.set(xlabel="Yaw in degrees", title=f"On {table.dataset}")
    add_legend(plot, axes, loc="outside right", fontsize=7)
    return Figure("by-view", "The table's values by yaw.", plot)
