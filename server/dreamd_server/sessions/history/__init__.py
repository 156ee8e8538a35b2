"""Looks back at past calls: their contexts, what they showed of each message, and their sizes over time."""
