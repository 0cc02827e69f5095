"""What the process that forks the local workers imports, once for all of them."""

import importlib

from experiments.engine.imports import long_lived

with long_lived():
    for _name in ("methods.supervised", "methods.density", "study", "tuning", "scoring"):
        importlib.import_module(f"experiments.{_name}")
