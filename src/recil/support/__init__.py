"""Plumbing that knows nothing of learning: errors, files, locks, logs, tables and page style."""
