"""The loop around a driver, with its tests, logs and checkpoints."""
