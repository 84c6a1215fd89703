"""Baselines' acer."""
