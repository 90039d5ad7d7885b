"""Starts, resumes and forecasts a run, with the pipeline of its kind."""
