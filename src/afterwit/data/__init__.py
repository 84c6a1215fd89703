"""Demonstrations: their files, and checking them against an env."""
