"""Compares stored runs, and says which setting to choose."""
