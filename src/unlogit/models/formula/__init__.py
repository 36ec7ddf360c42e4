"""From a formula, or the name of a term, to terms."""
