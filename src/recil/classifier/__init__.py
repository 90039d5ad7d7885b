"""The pipeline of `recil learn`: a closed-form classifier on a frozen backbone, without torch."""
