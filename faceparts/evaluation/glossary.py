"""One-line descriptions of the metrics, for the terminal."""

import re

LOWER, HIGHER, NEITHER = "lower", "higher", ""

_METRICS = {
    "nme": (LOWER, "error of the landmarks that the weights were adapted to, with no probe, %"),
    "nme_points": (LOWER, "error of the landmarks regressed from the keypoints, %"),
    "nme_l_{count}": (LOWER, "error of {count} landmarks regressed from part centroids, %"),
    "nme_l_{count}_hard": (LOWER, "nme_l_{count} from hard masks"),
    "nme_dl": (LOWER, "landmark error of a small network whose input is the part maps"),
    "part_iou": (HIGHER, "IoU of the parts with the eyes and brows, nose and mouth, %"),
    "mask_iou": (HIGHER, "IoU with the part masks, averaged over their classes, %"),
    "nmi": (HIGHER, "normalized mutual information with the classes, or else the landmarks, %"),
    "ari": (HIGHER, "adjusted Rand index with the classes, or else the landmarks, %"),
    "ncd": (LOWER, "mean distance of a part's pixels from its centroid, in pixels"),
    "connected": (HIGHER, "% of faces on which the worst part is one connected component"),
    "all_connected": (HIGHER, "% of faces on which every part is one connected component"),
    "foreground_iou": (HIGHER, "IoU of the parts' union with the ground-truth face mask, %"),
    "decisive": (HIGHER, "% of subpart presences that are below 0.2 or above 0.8"),
    "regrouped": (NEITHER, "% of present subparts that are not in their most frequent part"),
    "nme_turned": (LOWER, "nme_l_5_hard on faces with a yaw of over 30 degrees"),
    "template_match": (HIGHER, "correlation of feature templates with their image patches, %"),
    "rank1_mean": (HIGHER, "% of faces matched to the correct person, averaged over the views"),
    "rank1_original_mean": (HIGHER, "rank1_mean from the pixels of the neutrally lit images"),
    "rank1_reconstructed_mean": (HIGHER, "rank1_mean from reconstructions of those images"),
    "verification_fp": (HIGHER, "verification accuracy on frontal-profile pairs, %"),
    "verification_ff": (HIGHER, "verification accuracy on frontal-frontal pairs, %"),
    "yaw_mae": (LOWER, "mean absolute error of the estimated yaw, in degrees"),
    "synthesis_error": (LOWER, "RMS error of a synthesized view, % of the image's contrast"),
}


def describe_metric(metric: str) -> str:
    """Returns the metric's meaning and direction, or "" for a user-defined metric."""
    count = match[1] if (match := re.match(r"nme_l_(\d+)", metric)) else None
    direction, meaning = _METRICS.get(
        metric.replace(count, "{count}") if count else metric, ("", "")
    )
    meaning = meaning.format(count=count)
    return f"{meaning}; {direction} is better" if direction else meaning
