"""Models with many inputs: few queries if few weights are non-zero, and linear time if not."""
