"""The typed settings of every command. This package does not import torch or numpy.

- `settings` declares the settings of a run, and `commands` and `comparison` those of the other
  commands. They are built from the base class in `declared` and the types in `values`.
- `resolve` merges options, the settings file, the environment and the defaults in `presets`.
"""
