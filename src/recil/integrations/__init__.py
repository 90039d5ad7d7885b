"""Connects `recil.track` to other frameworks. Each module needs its framework installed."""
