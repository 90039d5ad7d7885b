"""Copies run folders and studies to MLflow."""
