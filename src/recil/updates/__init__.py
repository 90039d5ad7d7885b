"""Changes a stored run: `update` and its gate, `rollback`, and a refit of its thresholds."""
