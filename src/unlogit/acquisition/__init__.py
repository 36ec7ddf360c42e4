"""Choosing the rows to query."""
