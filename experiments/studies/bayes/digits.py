"""When to temper: test log-loss of a `bayesify`'d MLP on scikit-learn's digits, beside an ensemble.

    python -m experiments.studies.bayes.digits [--splits 6]

Every network has one hidden layer of 128 and is trained by Adam for 100 epochs, on a random 70% of
the rows. The Bayesian ones start from a trained network's weights, and take 100 epochs more.
"""

from collections.abc import Callable, Iterator

import torch
import typer
from sklearn.datasets import load_digits
from torch import Tensor, nn

from bayes import bayesify
from experiments.studies.bayes.common import EXPERIMENT
from experiments.tracking.recording import Run, record, timed

EPOCHS, BATCH = 100, 128
LOSS = nn.CrossEntropyLoss(reduction="sum")
KL_WEIGHTS = (1.0, 0.1)


def train(model: nn.Module, loss: Callable[[Tensor, int], Tensor], n_rows: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    for _ in range(EPOCHS):
        batches = torch.randperm(n_rows).split(BATCH)
        for rows in batches:
            optimizer.zero_grad()
            loss(rows, len(batches)).backward()
            optimizer.step()


def score_split(seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(digits))
    (X, X_test), (y, y_test) = (
        v[order].tensor_split([1258]) for v in (pixels.float() / 16, digits)
    )

    def log_loss(logits: Tensor) -> float:
        return float(nn.functional.nll_loss(logits.softmax(-1).mean(0).log(), y_test))

    def plain() -> nn.Module:
        network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
        train(network, lambda rows, _: LOSS(network(X[rows]), y[rows]), len(X))
        return network

    def bayesian(kl_weight: float) -> float:
        model = bayesify(networks[0])
        train(
            model,
            lambda rows, n: model.sample_elbo(X[rows], y[rows], LOSS, 1, n, kl_weight=kl_weight)[1],
            len(X),
        )
        return log_loss(model.sample_predictions(X_test, 100))

    networks = [plain() for _ in range(5)]
    logits = torch.stack([network(X_test).detach() for network in networks])
    scores = {"One network": log_loss(logits[:1]), "An ensemble of five": log_loss(logits)}
    return scores | {f"bayesify, kl_weight={weight}": bayesian(weight) for weight in KL_WEIGHTS}


def runs(splits: int) -> Iterator[Run]:
    for split in range(splits):
        scores, seconds = timed(score_split, split)
        for name, score in scores.items():
            figures = {
                "log_loss": score,
                "less_the_ensembles": score - scores["An ensemble of five"],
            }
            params = {"problem": "digits", "method": name, "split": split}
            yield params, figures | {"seconds": seconds / len(scores)}


def main(splits: int = 6) -> None:
    record(EXPERIMENT, __spec__.name, runs(splits))


if __name__ == "__main__":
    typer.run(main)
