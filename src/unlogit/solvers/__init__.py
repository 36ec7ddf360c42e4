"""Fitting a hypothesis to answers, without querying."""
