"""A run from start to end: checks, the task loop, evaluation."""
