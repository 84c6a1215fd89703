"""Recorded episodes, which serve as demonstrations and as logged data alike."""
