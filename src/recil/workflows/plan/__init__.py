"""Chooses when to retrain, from the segments of runs.

A joint update restarts from the initial weights. So a task's accuracy and cost depend only on the
task and on its *start*: the last task, up to it, that was trained jointly.
"""
