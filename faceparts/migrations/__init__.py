"""Converts files that earlier releases stored into the current formats."""
