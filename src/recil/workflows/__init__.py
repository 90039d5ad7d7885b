"""Studies that take several runs."""
