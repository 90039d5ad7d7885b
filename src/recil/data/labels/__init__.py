"""Reads labels from a table, or from a labelling tool's export."""
