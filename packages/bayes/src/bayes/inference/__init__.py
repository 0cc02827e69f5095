"""From a module, a likelihood and rows to a posterior. `fitting.fit` is the way in."""
