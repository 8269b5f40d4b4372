"""Scalers, vocabularies, calendar waves, and the one description of a model's inputs."""
