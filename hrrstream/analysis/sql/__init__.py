"""How DuckDB scans the events table."""
