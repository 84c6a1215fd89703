"""Writing and reading a run's logs."""
