"""Timings and long learning runs, for Linux. docs/performance.md reports them.

tasks.toml says what is measured, and results.csv what came out. `python -m benchmarks --help`
lists the commands.
"""
