"""Baselines' a2c."""
