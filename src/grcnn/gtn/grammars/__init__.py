"""Acceptors of legal strings. Each is deterministic, so that a string has one path and counts once."""
