"""Baselines' ppo2."""
