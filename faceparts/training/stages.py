"""What the training commands know of HP-Capsule's two stages. Other methods have one stage."""

from typing import Any

TWO_STAGE_METHOD = "hpcapsule"


def get_stage(module: Any) -> int | None:
    """Returns the current training stage, 1 or 2, or None for a method without stages."""
    # By method, not by attribute: a user's module may have an unrelated `stage` or `schedule`.
    return int(module.stage) if module.method == TWO_STAGE_METHOD else None


def get_final_step(module: Any) -> int:
    """Returns the global step at which training is complete. An early stage switch lowers it."""
    budget = int(module.trainer.estimated_stepping_batches)
    return min(budget, int(module.schedule.end_step)) if get_stage(module) else budget


def initialize_autoencoder(
    module: Any, network: Any, record: dict[str, Any], skip_stage_one: bool
) -> None:
    """Copies a trained `network` into an HP-Capsule module, with the provenance in its `record`."""
    module.network.copy_autoencoder(network)
    module.inherit_provenance(record)
    module.schedule.pretrained = skip_stage_one
