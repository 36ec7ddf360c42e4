"""Parsing of a target's replies into arrays of answers."""
