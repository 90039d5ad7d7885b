"""Publishes run folders to MLflow. No other package imports MLflow."""
