"""Finding the terms of a model that is not linear in its raw inputs."""
