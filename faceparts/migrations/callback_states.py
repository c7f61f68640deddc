"""Renames the callback states in a stored checkpoint.

Lightning stores a callback's state under its class name, and silently skips a state whose key it
does not find. Whoever renames a callback that has a `state_dict` lists it here.
"""

from typing import Any

RENAMED_CALLBACKS = {"Saver": "RunCheckpoint"}


def rename_callback_states(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Returns the checkpoint with each callback's state under the callback's current name."""
    if "callbacks" not in checkpoint:
        return checkpoint
    states = checkpoint["callbacks"].items()
    return checkpoint | {"callbacks": {RENAMED_CALLBACKS.get(k, k): state for k, state in states}}
