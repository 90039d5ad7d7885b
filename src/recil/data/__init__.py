"""From a folder of photos to labelled pixels."""
