"""Baselines' gail."""
