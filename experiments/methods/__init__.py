"""The methods that the pipeline compares. Each is imported only by the worker that fits it."""
