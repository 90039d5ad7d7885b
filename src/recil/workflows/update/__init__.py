"""Pages that work offline: a comparison with its tables and figures, and an inspection."""
