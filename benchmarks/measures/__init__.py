"""The functions that a task names as its `measure`.

Each takes the task, a seed and an empty folder, and returns figures by name. It runs in a process
of its own. A figure `ok` that is false makes the runner's exit code 1.
"""
