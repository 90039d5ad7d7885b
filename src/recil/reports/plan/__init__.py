"""Chooses when to retrain on all data, by joining segments of stored runs.

A joint update retrains on all data from the initial weights. So a task's accuracy and cost depend
only on the task and on its *start*: the latest jointly trained task, which may be the task itself.
A *segment* is the tasks from one start up to the next. An *exact schedule* lists the tasks at which
to retrain. A *standing rule* (`none`, `every:N` or `below:A`) also applies to future tasks.

`plan.py` is the entry. `segments.py` and `forecast.py` fill in every task after every start,
`search.py` lists the schedules worth considering, and `choice.py` picks the best. All sentences
are in `wording.py`.
"""
