"""Terms, links and the model that they make."""
