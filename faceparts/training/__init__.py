"""Training and testing: configuration, run directories, checkpoints, loggers and their commands."""
