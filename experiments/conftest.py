"""pytest imports every module here for its examples, but for those that need more packages."""

collect_ignore = ["methods/ngboost_trees.py", "studies/inference/numpyro_models.py"]
