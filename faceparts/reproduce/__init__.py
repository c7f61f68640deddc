"""Plans the runs that a table needs, reads their results, and writes the report."""
