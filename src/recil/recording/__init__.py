"""The sampler, which meters a task, stores its record and publishes it."""
