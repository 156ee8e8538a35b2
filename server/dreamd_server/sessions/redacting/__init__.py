"""Takes a text or whole messages out of a session, and keeps a caller's own list from bringing them back."""
