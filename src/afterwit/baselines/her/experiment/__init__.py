"""The scripts of Baselines' HER."""
