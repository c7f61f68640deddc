"""Trains the frontalizer of the shipped MVP weights, for tools/train_frontalizer.py."""
