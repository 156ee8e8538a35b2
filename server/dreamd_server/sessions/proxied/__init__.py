"""Conversations that come through the proxy: known by their content, and held whole by their callers."""
