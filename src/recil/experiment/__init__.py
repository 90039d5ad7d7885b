"""Carries out one run: set-up, the task loop, metering, evaluation and resuming."""
