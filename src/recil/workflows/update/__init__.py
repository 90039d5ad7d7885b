"""Teaches a finished run the classes that its data has gained."""
