"""Every summary, table, figure and page that people read."""
