"""Reads labels from a table, or from a labelling tool's export.

`label_files` finds the files, and has `csv_table` or `exports` read each into a `LabelTable`.
`labelling` then gives the photos their classes, and `matching` finds the photo that a row means.
"""
