"""Finding the explanations beside an answer: contributions, gradients, counterfactuals and reason codes."""
