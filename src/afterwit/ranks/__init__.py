"""The processes that share a run. Only `mpi.py` imports mpi4py."""
