"""Builds the container image, and starts recil in it."""
