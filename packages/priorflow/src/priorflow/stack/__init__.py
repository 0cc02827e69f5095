"""The stack: folds, cross-validation of the members, their weights, and the refit."""
