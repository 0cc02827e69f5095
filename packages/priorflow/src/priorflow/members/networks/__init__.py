"""Bayesian networks as a member. Only training, and the single models, import torch."""
