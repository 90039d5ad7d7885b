"""Teaches a finished run the classes that have been added to its data."""
