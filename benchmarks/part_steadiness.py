"""Part consistency by FairFace race label.

FairFace has no landmarks, so each validation face is warped twice, and the two results are compared
in the crop's frame. The control gives every image the points and masks of the mean face.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.measure import print_header, print_row
from faceparts import ops
from faceparts.data.faces import FacesDataModule
from faceparts.data.readers.fairface import read_race_labels
from faceparts.inference.model import Model
from faceparts.nn import affine, augment
from faceparts.types import Parts


def compute_agreement(views: list[Parts], warps: list[Tensor]) -> Tensor:
    """Returns [B, 2]: the keypoints' distance in % of the crop's side, and the parts' IoU in %."""
    points, masks = [], []
    for parts, warp in zip(views, warps, strict=True):
        points.append(
            affine.transform_points(warp, affine.from_pixels(parts.points, parts.maps.shape[-1]))
        )
        masks.append(augment.warp(parts.maps[:, :-1], ops.invert_affine(warp)) > 0.5)
    intersection, union = ((masks[0] & masks[1]).sum((2, 3)), (masks[0] | masks[1]).sum((2, 3)))
    distance = 50 * (points[0] - points[1]).norm(dim=-1).mean(1)
    return torch.stack([distance, 100 * (intersection / union.clamp(min=1)).mean(1)], 1)


def print_agreement_by_race(model: Model, fairface: Path) -> None:
    """Prints a Markdown table, with the ratio of the worst label's error to the best one's."""
    crops = FacesDataModule(
        dataset="fairface", root=str(fairface), image_size=model.image_size
    ).crops
    row_indices, labels = crops.get_row_indices("test"), read_race_labels(fairface)
    races = np.array([labels[crops.records[index].file] for index in row_indices])
    torch.manual_seed(0)
    batch_metrics = []
    for images in (crops.image_store.load_images(row_indices) / 255).split(250):
        warps = [augment.sample_warps(images, 20, 0.15, 0.06, mirror=False) for _ in range(2)]
        views = [model.segment(augment.warp(images, warp)) for warp in warps]
        mean_face = model.segment(images.mean(0, keepdim=True))
        control = Parts(
            *(
                x.expand(len(images), *x.shape[1:])
                for x in vars(mean_face).values()
                if x is not None
            )
        )
        batch_metrics.append(
            torch.cat([compute_agreement(views, warps), compute_agreement([control] * 2, warps)], 1)
        )
    metrics = torch.cat(batch_metrics).numpy()
    print_header(
        "Agreement between two warped views",
        "Race label",
        "Faces",
        "Points' distance, % of the side",
        "Features' IoU, %",
        "Control: distance",
        "Control: IoU",
    )
    means = {race: metrics[races == race].mean(0) for race in np.unique(races)}
    for race, row in means.items():
        print_row(race, int((races == race).sum()), *row.tolist())
    errors = np.abs(np.stack(list(means.values())) - [0, 100, 0, 100])  # an IoU's is 100 less it
    print_row("Worst error over best", "", *(errors.max(0) / errors.min(0)).tolist())
