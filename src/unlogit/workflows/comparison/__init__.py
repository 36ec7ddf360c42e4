"""The components of `compare`: the two sides, the search for counterexamples, and the terms that differ."""
