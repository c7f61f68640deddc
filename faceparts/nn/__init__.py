"""Layers, filters and augmentation that the methods share."""
