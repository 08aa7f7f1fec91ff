"""Draws from the posterior, with the sampler that suits the model."""
