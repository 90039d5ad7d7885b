"""Fits the energy estimate to this host."""
