"""Evaluation callbacks, one per task, and the probes that they fit. Every method uses the same."""
