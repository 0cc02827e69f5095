"""What runs the cells and keeps them: the cache, its fingerprints, and the workers."""
