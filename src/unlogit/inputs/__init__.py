"""Schemas, the encoding of rows, and sampling from the domain."""
