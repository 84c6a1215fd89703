"""Baselines' Hindsight Experience Replay."""
