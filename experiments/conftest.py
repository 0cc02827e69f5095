"""pytest imports every module here for its examples, but for those with an environment apart."""

collect_ignore = ["studies/inference/numpyro_models.py"]
