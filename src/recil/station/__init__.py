"""The station: an HTTP service, and a page on which an operator teaches new parts."""
