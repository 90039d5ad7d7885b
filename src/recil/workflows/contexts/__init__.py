"""Runs the paper's context study: train on each context in turn, and validate on all.

A *context* is the conditions under which a photo was taken, such as a white or cluttered
background.
"""
