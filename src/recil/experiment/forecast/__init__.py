"""What a model costs besides energy: FLOPs, size and latency."""
