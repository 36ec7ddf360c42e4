"""Test rows, agreement and the verdict."""
