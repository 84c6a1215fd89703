"""The afterwit command."""
