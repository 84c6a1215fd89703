"""Baselines' trpo_mpi."""
