"""How right `bayes` is, beside exact answers and its peers."""
