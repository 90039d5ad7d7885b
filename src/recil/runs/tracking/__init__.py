"""Publishes a run folder. The only package that imports MLflow."""
