"""Finding the main mode, and sampling from there."""
