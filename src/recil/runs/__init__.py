"""Reads and writes run folders, and publishes them to MLflow."""
