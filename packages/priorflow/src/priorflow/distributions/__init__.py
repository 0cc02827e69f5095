"""Mixtures, their pooling, and the predictive distributions that users get. NumPy only."""
