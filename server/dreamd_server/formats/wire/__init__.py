"""Whole requests and replies, as the providers take and send them over HTTP."""
