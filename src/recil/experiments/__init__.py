"""The paper's pipeline: a method learns a sequence of tasks in torch."""
