"""Uses a trained model on photos."""
