"""Turns a folder of photos into labelled pixels."""
