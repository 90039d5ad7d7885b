"""The checks of `recil doctor`."""
