"""The learning methods, one a file."""
