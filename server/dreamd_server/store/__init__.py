"""Stores hold what the rules decide. Queries are written once; each database adds only what is its own."""
