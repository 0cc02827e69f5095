"""A numeric target: its scale, grid, bounds, atoms and censoring."""
