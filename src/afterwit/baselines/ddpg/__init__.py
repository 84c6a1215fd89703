"""Baselines' ddpg."""
