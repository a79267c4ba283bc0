"""SQL on a capture: the connection to DuckDB, and how that scans the events table."""
