"""What `priorflow` alone goes without: torch, and the two libraries that stand on it."""

from collections.abc import Iterator
from contextlib import contextmanager

_LIBRARIES = ("torch", "flows", "bayes")


class NeedsTorch(ModuleNotFoundError):
    """The work cannot be done until torch, `flows` and `bayes` are installed."""


@contextmanager
def needing_torch(work: str) -> Iterator[None]:
    """Around an import that leads to torch, so that its absence is explained."""
    try:
        yield
    except ImportError as error:
        # A folder of the user's that is called flows or bayes is found, but lacks what is ours.
        library = (error.name or "").partition(".")[0]
        if library not in _LIBRARIES or (library == "torch" and error.name != "torch"):
            raise
        raise NeedsTorch(
            f"{work} needs torch, priorflow-flows and priorflow-bayes ({error}). From priorflow's "
            "repository, run `pip install ./packages/flows ./packages/bayes`. Without them it can "
            "use default models, and fit members such as trees and linear",
            name=library,
        ) from None
