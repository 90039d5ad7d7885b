"""Turns a folder of photos into labelled pixels.

`inputs` is the entry point. A run's photos pass through these steps:

1. `source` lists the files of a folder or a zip archive.
2. `reading` gives each photo a class, from its path (`layout`) or from a table (`labels`).
3. `split` holds out validation photos, and keeps `sessions` and `bursts` on one side.
4. `catalog` records the result.
5. `ingestion` decodes the photos into the `pixel_store`, and `audit` looks for flaws in them.

Before an update, `survey` compares the data with the run's catalog.
"""
