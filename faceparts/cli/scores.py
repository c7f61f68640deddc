"""Prints the results of `test` and `score`, with a description of each metric."""

from pathlib import Path
from typing import Any

from faceparts.cli.terminal import print_table
from faceparts.evaluation.glossary import describe_metric
from faceparts.training import results

_METRICS_BY_YAW = ("rank1_by_yaw", "yaw_mae_by_yaw", "synthesis_error_by_yaw")


def report_results(scores: results.Results, path: Path) -> None:
    """Writes `scores` to `path` and prints them. They are printed even if the write fails."""
    try:
        results.write(scores, path)
    finally:
        _print_results(scores)
    print(f"Wrote {path}")


def _print_results(scores: results.Results) -> None:
    print(
        f"{scores['dataset']}, {results.describe_scored_images(scores)} at {scores['image_size']} px."
    )
    metrics, controls = scores["metrics"], scores["controls"]
    rows = [["metric", scores["method"], "controls", "meaning"]]
    for name, value in metrics.items():
        if not isinstance(value, dict):
            control_lines = [
                f"{values[name]:.2f} {control}"
                for control, values in controls.items()
                if name in values
            ]
            rows.append([name, f"{value:.2f}", "\n".join(control_lines), describe_metric(name)])
    print_table(rows, numeric_columns=[1])
    if yaw_table := _build_yaw_table(metrics, controls):
        print_table(yaw_table, numeric_columns=range(1, len(yaw_table[0])))
    for name in ("rank1_by_layer", "mask_iou_by_class"):
        if len(values := metrics.get(name, {})) > 1:
            print(f"{name}: {', '.join(f'{k} {v:.1f}' for k, v in values.items())}")
    if normalizer := scores.get("nme_normalizer"):
        print(f"Landmark errors are in percent of the {normalizer.replace('_', ' ')}.")
    if "synthesis_error_by_yaw" in metrics:
        print(f"synthesis_error: {describe_metric('synthesis_error')}.")
    for note in scores["notes"]:
        print(f"Note: {note}")


def _build_yaw_table(metrics: dict[str, Any], controls: dict[str, Any]) -> list[list[str]]:
    """Returns a column per view and a row per metric, each followed by its controls' rows."""
    series = []
    for name in _METRICS_BY_YAW:
        if name in metrics:
            series.append((name.removesuffix("_by_yaw"), metrics[name]))
            series += [(f"  {control}", x[name]) for control, x in controls.items() if name in x]
    yaws = sorted({yaw for _, values in series for yaw in values}, key=float)
    rows = [
        [name, *(f"{values[yaw]:.1f}" if yaw in values else "" for yaw in yaws)]
        for name, values in series
    ]
    return [["by yaw", *(f"{yaw}°" for yaw in yaws)], *rows] if series else []
