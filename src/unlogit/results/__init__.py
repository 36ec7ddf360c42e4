"""Immutable result records."""
