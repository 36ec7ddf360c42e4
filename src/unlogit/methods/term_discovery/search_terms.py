"""The terms that the search builds: products of factors that are each grouped under one input."""

from unlogit.models.factors import Composite, UnaryFactor

type SearchFactor = UnaryFactor | Composite
type SearchTerm = tuple[SearchFactor, ...]
