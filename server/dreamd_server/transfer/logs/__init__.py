"""Reads the logs that coding agents write: what was said, what each model call was given, and what it used."""
