"""Compares stored runs, and says which setting to choose.

A *setting* is one combination of a method and its options. Its runs form a *group*: they differ
only in seed and class order, and its *spread* is the standard deviation over them. A *burst* is a
set of near-duplicate photos, which count as one in an interval.

`compare.py` is the entry. `comparison.py` ranks the groups and chooses among them. What a reader
is told is in `wording.py`, the reasons for doubt are in `caveats.py`, and the numbers are laid out
in `tables.py` and `figures.py`.
"""
