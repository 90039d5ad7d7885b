"""Connects to an MLflow store, and finds the runs that users name there or on disk."""
