"""Loading policies, and scoring them on envs."""
