"""The built-in learning methods, one per file."""
