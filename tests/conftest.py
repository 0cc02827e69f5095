import pytest
import torch
from hypothesis import HealthCheck, settings

torch.set_num_threads(1)

settings.register_profile(
    "quick",
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def torch_validates(monkeypatch):
    """Importing zuko, as other tests do, turns off the checks of all torch's distributions."""
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
