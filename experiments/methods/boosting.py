"""What the boosted baselines share."""

from collections.abc import Sequence

from experiments.methods.base import Method, Problem, Report, Rows

_ROUNDS_BETWEEN_REPORTS = 20


class Boosting(Method):
    """Choose the number of trees on the validation rows; with `refit`, then use all the rows.

    That is the protocol of NGBoost's paper, and it gives the trees as many rows as the ensemble.
    """

    n_trees: int

    def __init__(
        self, problem: Problem, max_trees: int = 2000, patience: int = 100, refit: bool = True
    ) -> None:
        super().__init__(problem)
        self.max_trees, self.patience, self.refit = max_trees, patience, refit

    def fit_final(self, train: Rows, validation: Rows, report: Report) -> float:
        nll = super().fit_final(train, validation, report)
        if self.refit:
            self.grow(train.plus(validation))
        return nll

    def grow(self, rows: Rows) -> None:
        """Fit exactly `n_trees` trees."""
        raise NotImplementedError

    def report_rounds(
        self, report: Report, train_losses: Sequence[float], validation_losses: Sequence[float]
    ) -> None:
        for index in range(0, len(validation_losses), _ROUNDS_BETWEEN_REPORTS):
            report(index + 1, train_losses[index], validation_losses[index])
