"""Demonstrations: their files, and fitting them to an env."""
