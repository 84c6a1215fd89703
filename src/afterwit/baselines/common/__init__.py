"""What Baselines' algorithms share."""
