"""A copy without bounds of any target, learned from its answers."""
