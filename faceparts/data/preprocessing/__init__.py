"""Crops the records that a reader lists, and caches the crops."""
