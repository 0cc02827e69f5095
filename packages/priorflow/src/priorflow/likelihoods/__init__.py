"""Likelihoods: all that a member needs to know of the kind of outcome that it learns."""
