"""Typed settings, the paper's experiments, and profiles. This package does not import torch."""
