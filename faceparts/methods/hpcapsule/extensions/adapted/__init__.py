"""Adapted weights: the dense subparts' student, fine-tuned on a user's classes or landmarks.

This package holds what prediction and `test` need. `faceparts.adaptation` trains the weights.
"""
