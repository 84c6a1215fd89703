"""Baselines' record of episodes."""

from afterwit.baselines.bench.monitor import Monitor, ResultsWriter

__all__ = ["Monitor", "ResultsWriter"]
