"""Seeding, and this process's place under an MPI launcher."""

import os
import random

import numpy as np

from afterwit.ranks.launch import launchers_size

_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


def mpi_rank() -> int:
    ranks = (int(os.environ[name]) for name in _RANKS if name in os.environ)
    return next(ranks, 0) if launchers_size() > 1 else 0


def set_global_seeds(i: int | None) -> None:
    """Seeds Python and NumPy. A `learn` with no seed draws its own from NumPy."""
    seed = None if i is None else i + 1000 * mpi_rank()
    random.seed(seed)
    np.random.seed(seed)
