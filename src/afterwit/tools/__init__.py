"""What users run besides training."""
