"""MLflow, as a view of the outputs that can be rebuilt at any time."""
