"""The nearest model, for a target that no exact form fits."""
