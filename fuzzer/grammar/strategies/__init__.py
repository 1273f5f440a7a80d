"""The strategy loop: a model writes generators, and sees only what the target says of their inputs."""
