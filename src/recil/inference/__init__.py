"""From a network to its answers: export, calibration, thresholds, prediction and scoring."""
