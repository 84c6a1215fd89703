"""The loop, collection, evaluation, checkpoints and presets."""
