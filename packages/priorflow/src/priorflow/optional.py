"""What `priorflow-predict` leaves out: torch, and the two libraries that stand on it."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing_torch(work: str) -> Iterator[None]:
    """Around an import that leads to torch, so that its absence is explained."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "flows", "bayes"):
            raise
        raise ModuleNotFoundError(
            f"{work} needs {error.name}, which priorflow-predict leaves out. Uninstall that, and "
            "install priorflow with priorflow-flows and priorflow-bayes",
            name=error.name,
        ) from None
