"""Compares stored runs, and says which setting to choose.

A *setting* is one combination of a method and its options. Its runs differ only in seed and class
order, and its *spread* is the standard deviation over them.
"""
