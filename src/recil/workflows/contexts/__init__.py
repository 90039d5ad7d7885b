"""The paper's context study: train on each context in turn, and validate on all."""
