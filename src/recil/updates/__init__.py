"""Goes on with a stored run: `resume`, `update` and its gate, `rollback` and a refit."""
