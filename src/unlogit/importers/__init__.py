"""Documented models, read as a `Model`."""
