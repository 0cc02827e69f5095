import warnings

import pytest
import torch

from flows.inference import InferenceWarning


@pytest.fixture(autouse=True)
def seeded_and_strict():
    """A false alarm fails a test, as a missed one does."""
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("error", InferenceWarning)
        torch.manual_seed(0)
        yield
