"""Many runs as one piece of work: `sweep`, `study` and `contexts`."""
