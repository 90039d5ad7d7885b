"""Scores a deployed model on labelled photos."""
