"""Shows what a run's model looks at, and which classes it confuses."""
