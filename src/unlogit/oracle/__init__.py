"""The only access to a target: the domain check, the budget and replay."""
