"""Draws the plots in a run's folder."""
