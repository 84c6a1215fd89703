"""`train` and `resume`: from the user's arguments to a run that is ready for its loop."""
