"""Meters, the idle baseline, and the energy of a window of time."""
