"""Stored experience, and hindsight as a way to sample it."""
