"""The recovery methods, and the cutting-plane loop that they share."""
