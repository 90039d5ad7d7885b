"""Forecasts a run's time, energy, memory and disk from a few real steps."""
