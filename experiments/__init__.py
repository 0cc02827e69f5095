"""The comparison pipeline: prepare, search, train, evaluate, report. See docs/pipeline.md."""
