"""Typed settings, the paper's experiments, and profiles. Imports no torch."""
