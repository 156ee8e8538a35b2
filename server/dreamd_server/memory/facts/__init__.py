"""Reads a segment, once, into typed facts."""
