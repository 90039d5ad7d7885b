"""Classifies photos with a run's deployed model."""
