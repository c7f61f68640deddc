"""Trains the detector on collages of face photos and clutter. `make detector` runs it."""
