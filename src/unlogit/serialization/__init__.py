"""Versioned stored formats, and the run directory."""
