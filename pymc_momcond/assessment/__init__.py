"""Judges a sampled model: whether the method misleads on it, and its marginal likelihood."""
