"""Shared words: steps, spaces, settings, errors and array files."""
