"""Baselines' acktr."""
