"""Envs that only the benchmarks use. Importing a module registers its ids."""
