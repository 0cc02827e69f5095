"""The parts of `DensityEstimator`: columns as states and coordinates, and their joint model."""
