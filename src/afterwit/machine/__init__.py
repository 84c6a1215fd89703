"""What the machine allows a process: cores, memory, and the time until a signal stops it."""
