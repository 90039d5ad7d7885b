"""Runs the plan that a method describes: the training loop, image loading and the engines."""
