"""Errors, array types, limits, text decoding and atomic writes."""
