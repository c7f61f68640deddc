"""Shortens the work that every run does and few tests check.

`python -m tests.shortened` is the `faceparts` command with the same limits as `support.run_command`.
"""

from contextlib import contextmanager

import pytest

from faceparts import cli
from faceparts.data import pairs
from faceparts.evaluation import previews, probes
from faceparts.methods.hpcapsule.extensions import keypoints

DEFAULT_KEYPOINT_STEP_COUNT = keypoints._STEP_COUNT


@contextmanager
def shorten_auxiliary_work():
    """Limits the NME_DL probe, the keypoint fit and the previews. A test of one sets its own limit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(probes, "_MAX_STEPS", 3)
        patch.setattr(keypoints, "_STEP_COUNT", 2)
        patch.setattr(previews, "_FACE_COUNT", 2)
        yield


@contextmanager
def shorten_validation():
    """Limits the validation pairs. Tests of the DataModule itself get the default number."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "_MAX_VALIDATION_PAIRS", 48)
        yield


if __name__ == "__main__":
    with shorten_auxiliary_work(), shorten_validation():
        cli.main()
