"""A fit, from folds through the members' auditions to the stack that is kept. Internal."""
