"""Linear algebra and interval arithmetic, free of model types."""
