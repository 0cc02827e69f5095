"""From a table and its target to numbers that a network can use. Internal."""
