"""A comparison as files: one HTML page, with CSV tables and figures beside it."""
