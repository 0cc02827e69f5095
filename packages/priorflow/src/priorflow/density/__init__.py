"""The parts of `DensityEstimator`: a masked network with the table's rules, and a flow."""
