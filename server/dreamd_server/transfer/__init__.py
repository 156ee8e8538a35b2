"""Export and import: a session as JSON Lines, the same from and to every store."""
