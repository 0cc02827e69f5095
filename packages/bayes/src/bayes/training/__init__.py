"""Bayes by backprop in place: `bayes.train`, its loop, and the ensemble's fast step."""
