"""Baselines' ppo1."""
