"""Reads users' data and moment functions into PyTensor graphs."""
