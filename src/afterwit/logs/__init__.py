"""Writing a run's logs."""
