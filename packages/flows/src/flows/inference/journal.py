"""The simulator's calls: planned, run on an executor, and kept on disk as each returns."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, Future, as_completed
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flows.checks import as_tensor
from flows.inference.storage import read_json, write_json

_KIND = "simulator call"
_SAME_WITHIN = 0.01  # noise sds


class Journal:
    """A folder has one file for each call. It is written when planned, and when it returns."""

    def __init__(self, folder: Path | None, names: list[str], n_outputs: int) -> None:
        self.folder, self.names, self.n_outputs = folder, names, n_outputs
        self._thetas: dict[int, list[float]] = {}
        self._outputs: dict[int, list[float]] = {}
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
            for path in sorted(folder.glob("call-*.json")):
                self._read(path)

    def __len__(self) -> int:
        return len(self._outputs)

    def finished(self) -> tuple[Tensor, Tensor]:
        """The parameters, (N, D), and outputs, (N, outputs), in the order they were planned."""
        numbers = sorted(self._outputs)
        thetas, outputs = (
            torch.tensor([rows[number] for number in numbers], dtype=torch.float64)
            for rows in (self._thetas, self._outputs)
        )
        return thetas.view(-1, len(self.names)), outputs.view(-1, self.n_outputs)

    def verify(
        self, simulator: Callable[..., Any], executor: Executor | None, mean: Tensor, sd: Tensor
    ) -> None:
        """Repeat the call that best fits `mean`, and one that failed: is the simulator the same?"""
        thetas, outputs = self.finished()
        misfits, solved = ((outputs - mean) / sd).square().sum(1), outputs.isfinite().all(1)
        rows = misfits.where(solved, math.inf).argsort()[: int(solved.any())].tolist()
        for row in rows + (~solved).nonzero()[:1, 0].tolist():
            job = simulator, thetas[row].tolist(), self.n_outputs
            again = mean.new_tensor(
                _simulate(*job) if executor is None else executor.submit(_simulate, *job).result()
            )
            is_close = ((again - outputs[row]).abs() <= _SAME_WITHIN * sd).all()
            if not (is_close if solved[row] else not again.isfinite().all()):
                raise ValueError(
                    f"the simulator no longer gives what {self.folder} holds for {job[1]}: it has "
                    "changed, or is random. Give this version a folder of its own"
                )

    def pending(self) -> list[int]:
        return sorted(self._thetas.keys() - self._outputs.keys())

    def plan(self, thetas: Tensor) -> None:
        for number, theta in enumerate(thetas.tolist(), max(self._thetas, default=-1) + 1):
            self._thetas[number] = theta
            self._write(number)

    def run(
        self,
        numbers: list[int],
        simulator: Callable[[Tensor], Any],
        executor: Executor | None,
        on_return: Callable[[], None],
    ) -> None:
        def record(number: int, output: list[float]) -> None:
            self._outputs[number] = output
            self._write(number)
            on_return()

        if executor is None:
            for number in numbers:
                record(number, _simulate(simulator, self._thetas[number], self.n_outputs))
            return
        running: dict[Future[list[float]], int] = {}
        try:
            for number in numbers:
                call = executor.submit(_simulate, simulator, self._thetas[number], self.n_outputs)
                running[call] = number
            for call in as_completed(list(running)):
                record(running.pop(call), call.result())
        finally:
            # After an error or an interrupt, the calls under way are still worth their minutes.
            for call in as_completed([call for call in running if not call.cancel()]):
                if call.exception() is None:
                    record(running[call], call.result())

    def _write(self, number: int) -> None:
        if self.folder is not None:
            theta = dict(zip(self.names, self._thetas[number], strict=True))
            content = {"theta": theta, "output": self._outputs.get(number)}
            write_json(self.folder / f"call-{number:05d}.json", _KIND, content)

    def _read(self, path: Path) -> None:
        content = read_json(path, _KIND)
        try:
            number = int(path.stem.removeprefix("call-"))
            theta = {name: float(value) for name, value in content["theta"].items()}
            output = None if content["output"] is None else list(map(float, content["output"]))
        except (KeyError, TypeError, ValueError, AttributeError):
            raise ValueError(f"{path} is damaged: delete it to go on without that call") from None
        if list(theta) != self.names or (output is not None and len(output) != self.n_outputs):
            raise ValueError(
                f"{path} is a call of another model, with other parameters than {self.names} or "
                f"other than {self.n_outputs} outputs: give each model a folder of its own"
            )
        self._thetas[number] = list(theta.values())
        if output is not None:
            self._outputs[number] = output


def _simulate(simulator: Callable[[Tensor], Any], theta: list[float], width: int) -> list[float]:
    """Lists go to and from a worker: torch would share a tensor through a file descriptor."""
    output = as_tensor(simulator(torch.tensor([theta], dtype=torch.float64)), "simulator's result")
    if output.numel() == 1 and not output.isfinite().any():
        return [math.nan] * width
    if output.shape != (1, width) and (width, output.shape) != (1, (1,)):
        raise ValueError(
            f"simulator must map (1, {len(theta)}) to (1, {width}), one value for each observed "
            f"one, got {tuple(output.shape)}"
        )
    return output.flatten().tolist()
