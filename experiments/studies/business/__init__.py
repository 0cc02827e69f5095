"""Zeros, exposure, related rows, censoring and text, each against a known truth or a peer."""
