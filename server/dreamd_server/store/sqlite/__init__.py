"""The SQLite store, on disk or in memory."""
