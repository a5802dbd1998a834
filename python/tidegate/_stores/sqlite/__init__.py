"""State in a file, through the standard library's SQLite."""
