"""Utilities independent of learning: errors, files, locks, logs, tables and page style."""
