"""Executes what a method describes: the one training loop, and what loaders it."""
