"""Checks a machine and its data before a run."""
