"""Plays recorded conversations through dreamd, and compares the bills."""
