"""From Baselines' envs, settings and log keys to the core's, and back. None of it is public."""
