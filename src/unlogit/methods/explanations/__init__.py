"""Recovery from the explanations beside an answer. They give an estimate; only the answers give its bounds."""
