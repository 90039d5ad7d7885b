"""The run folder: its files, the records that they hold, and the statistics in those records."""
