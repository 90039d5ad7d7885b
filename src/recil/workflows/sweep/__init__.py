"""Runs a grid of settings, on this machine or on a Ray cluster, and compares the runs."""
