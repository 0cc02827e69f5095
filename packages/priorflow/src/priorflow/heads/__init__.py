"""Heads turn a network's outputs into a distribution of the target. Internal."""
