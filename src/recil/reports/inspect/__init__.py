"""Checks a data set for problems before it is learned, and writes a page about it."""
