"""The public entry points: recover, fit, compare and audit."""
