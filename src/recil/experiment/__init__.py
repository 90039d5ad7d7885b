"""One run from start to end: set-up, the task loop, metering, evaluation and resuming."""
