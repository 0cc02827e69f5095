"""The evaluation as one HTML page, which needs no other file and runs no script."""

import base64
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure
from scipy.stats import binomtest
from sklearn.inspection import permutation_importance

from priorflow import metrics, plots
from priorflow.atomic import atomic_path
from priorflow.cli.evaluate import Evaluation, figure
from priorflow.cli.novelty import describe_unfamiliar
from priorflow.io.dates import in_utc
from priorflow.io.text import as_text, read_categories

_SAMPLE_ROWS = 6
_SHOWN_COLUMNS = 10
_SYNTHETIC_ROWS = 2_000
_IMPORTANCE_BUDGET = 20_000  # rows to predict, over all columns and shuffles


@dataclass
class _Panel:
    title: str
    caption: str
    figure: Figure
    is_wide: bool = False

    @property
    def image(self) -> str:
        """An SVG address. The browser draws the text, so every script has its font."""
        svg = io.BytesIO()
        if self.is_wide:
            self.figure.set_figwidth(10.4)
        style = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "priorflow"})
        with style, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            self.figure.savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def write_report(evaluation: Evaluation, path: Path) -> None:
    table, estimator = evaluation.table, evaluation.saved.estimator
    log_probs = _log_probs(evaluation, evaluation.prediction, evaluation.outcomes)
    importances = _importances(evaluation)
    panels = [
        *(_regression_panels(evaluation) if table.task == "regression" else ()),
        *(_classification_panels(evaluation) if table.task == "classification" else ()),
        *(_density_panels(evaluation, importances.index) if table.task == "density" else ()),
        _Panel(
            "Feature importance",
            "How much worse the NLL gets when one column is shuffled. Columns that carry the "
            "same information hide each other.",
            plots.importance(list(importances.index), importances, measure="rise in NLL"),
        ),
        _Panel(
            "Training",
            "The loss during the fit. It jumps where a new round of training starts.",
            plots.learning_curves(estimator.history_),
        ),
    ]
    template = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    html = page.render(
        subject="Whole rows" if table.target is None else table.target.name,
        task=table.task,
        model_file=evaluation.saved.path.name,
        data_file=table.sheet.source.path.name,
        n_rows=len(table.features),
        warnings=evaluation.warnings,
        findings=list(_findings(evaluation, log_probs)),
        scores=evaluation.score_rows(),
        has_baseline=bool(evaluation.baseline),
        panels=panels,
        surprises=_surprises(evaluation, log_probs, list(importances.index[:_SHOWN_COLUMNS])),
    )
    with atomic_path(path) as temporary:
        temporary.write_text(html, encoding="utf-8")


def _log_probs(evaluation: Evaluation, prediction: Any, outcomes: Any) -> np.ndarray:
    if evaluation.table.task == "regression":
        return prediction.log_prob(outcomes)
    if evaluation.table.task == "classification":
        columns = pd.Index(evaluation.saved.estimator.classes_).get_indexer(outcomes)
        return np.log(prediction[np.arange(len(columns)), columns].clip(1e-15))
    return prediction


def _findings(evaluation: Evaluation, log_probs: np.ndarray) -> Iterator[str]:
    """The page's conclusions, in words, each judged against what chance would give."""
    estimator, table, scores = evaluation.saved.estimator, evaluation.table, evaluation.scores
    n_rows = len(log_probs)
    if table.task == "regression":
        covered = round(scores["coverage_90"] * n_rows)
        if binomtest(covered, n_rows, 0.9).pvalue > 0.05:
            verdict = "as expected for this many rows"
        elif covered < 0.9 * n_rows:
            verdict = "so they are too narrow for these rows"
        elif estimator.grid_step_:
            verdict = "more than 90% since both ends are values that the target takes"
        else:
            verdict = "so they are wider than they need be"
        yield f"The 90% intervals hold {covered / n_rows:.1%} of the outcomes, {verdict}."
        baseline = estimator.baseline_dist(n_rows)
        detail = f"RMSE is {figure(scores['rmse'])} against {figure(evaluation.baseline['rmse'])}"
    elif table.task == "classification":
        yield confidence_finding(evaluation.prediction.max(axis=1), scores["accuracy"])
        baseline = np.broadcast_to(estimator.class_prior_, evaluation.prediction.shape)
        detail = (
            f"accuracy is {scores['accuracy']:.1%} against {evaluation.baseline['accuracy']:.1%}"
        )
    if table.target is not None and n_rows > 1:
        gains = log_probs - _log_probs(evaluation, baseline, evaluation.outcomes)
        gain, error = gains.mean(), gains.std(ddof=1) / np.sqrt(n_rows)
        verdict = "beats" if gain > 0 else "is worse than"
        yield (
            f"It {verdict if abs(gain) > 2 * error else 'cannot be told from'} a baseline that "
            f"ignores the features: it gains {gain:.3f} ± {error:.3f} in NLL, and {detail}."
        )
    yield describe_unfamiliar(table, estimator.is_unfamiliar(table.features)) + "."


def confidence_finding(confidence: np.ndarray, accuracy: float) -> str:
    excess = confidence.mean() - accuracy
    verdict = "so it is overconfident" if excess > 0 else "so it is too cautious"
    if abs(excess) <= 2 * np.sqrt(np.mean(confidence * (1 - confidence)) / len(confidence)):
        verdict = "as expected for this many rows"
    return (
        f"The model is {confidence.mean():.1%} sure of its likeliest class on average, and right "
        f"in {accuracy:.1%} of the rows, {verdict}."
    )


def _regression_panels(evaluation: Evaluation) -> Iterator[_Panel]:
    dist, table = evaluation.prediction, evaluation.table
    assert table.target is not None
    y, target = table.target.to_numpy(), str(table.target.name)
    pit = metrics.pit(dist, y)
    yield _Panel(
        "Calibration",
        "The share of outcomes inside intervals of each level. Under the diagonal, they are too "
        "narrow; over it, too wide.",
        plots.reliability(*metrics.interval_coverage(pit)),
    )
    yield _Panel(
        "Where outcomes fall",
        "Flat is right. A U means overconfidence, a hump too much caution, and a slope a bias.",
        plots.pit_histogram(pit),
    )
    yield _Panel(
        "Intervals against truth",
        "90% intervals of up to 150 rows. About one outcome in ten should lie outside.",
        plots.intervals(y, dist.mean, *dist.interval(0.9), target=target),
        is_wide=True,
    )
    order = np.argsort(dist.mean)
    spread = (np.arange(_SAMPLE_ROWS) + 0.5) / _SAMPLE_ROWS
    rows = pd.unique(order[(spread * len(order)).astype(int)])
    few = evaluation.saved.estimator.predict_dist(table.features.iloc[rows])
    low, high = few.quantile([0.003, 0.997]).T
    low, high = np.minimum(low, y[rows]), np.maximum(high, y[rows])
    margin = 0.05 * (high - low) + (few.grid_step or 0) / 2
    values = np.linspace(low - margin, high + margin, 200)
    names = [f"{table.sheet.unit} {number}" for number in table.features.index[rows]]
    density = np.exp(few.log_prob(values))
    yield _Panel(
        "Predictive densities",
        "Sample rows, from a low prediction to a high one. The black line is the outcome.",
        plots.densities(values, density, y[rows], names, target=target),
        is_wide=True,
    )


def _classification_panels(evaluation: Evaluation) -> Iterator[_Panel]:
    classes, labels = evaluation.saved.estimator.classes_, np.asarray(evaluation.outcomes)
    yield _Panel(
        "Calibration",
        "How often the likeliest class is right, by its probability. Under the diagonal, the "
        "model is overconfident. Larger points hold more rows.",
        plots.reliability(*metrics.confidence_bins(evaluation.prediction, labels, classes)),
    )
    of_truth = pd.Series(np.exp(_log_probs(evaluation, evaluation.prediction, labels)))
    by_class = of_truth.groupby(labels).mean().nsmallest(15)
    yield _Panel(
        "Classes",
        "The mean probability that each class gets in its own rows, for the 15 hardest at most.",
        plots.importance(list(by_class.index), by_class, measure="probability of the true class"),
    )


def _density_panels(evaluation: Evaluation, ranked: pd.Index) -> Iterator[_Panel]:
    names = list(ranked[:_SAMPLE_ROWS])
    real, drawn = evaluation.table.features, evaluation.saved.synthetic_rows(_SYNTHETIC_ROWS, 0)
    pairs = {name: (real[name].dropna(), drawn[name].dropna()) for name in names}
    for name, pair in pairs.items():
        if evaluation.table.kinds[name] == "categorical":  # in one spelling, as one column
            levels = read_categories(pd.concat(map(as_text, pair), ignore_index=True))
            pairs[name] = levels[: len(pair[0])].dropna(), levels[len(pair[0]) :].dropna()
        elif evaluation.table.kinds[name] == "date":
            pairs[name] = in_utc(pair[0]), in_utc(pair[1])
    yield _Panel(
        "Real and synthetic rows",
        "The most important columns, in this file and in rows that the model drew. The shapes "
        "should agree.",
        plots.marginals(pairs),
        is_wide=True,
    )


def _importances(evaluation: Evaluation) -> pd.Series:
    """The rise in NLL when each column is shuffled, largest first, on a sample of the rows."""
    features, task = evaluation.table.features, evaluation.table.task
    per_column = max(30, _IMPORTANCE_BUDGET // features.shape[1])
    rows = np.random.default_rng(0).permutation(len(features))[:per_column]
    method = {"regression": "predict_dist", "classification": "predict_proba"}

    def score(estimator: Any, X: pd.DataFrame, y: Any) -> float:
        prediction = getattr(estimator, method.get(task, "score_samples"))(X)
        return float(_log_probs(evaluation, prediction, y).mean())

    result = permutation_importance(
        evaluation.saved.estimator,
        features.iloc[rows],
        None if evaluation.outcomes is None else evaluation.outcomes[rows],
        scoring=score,
        n_repeats=min(3, per_column // len(rows)),
        random_state=0,
    )
    return pd.Series(result.importances_mean, features.columns).sort_values(ascending=False)


def _surprises(evaluation: Evaluation, log_probs: np.ndarray, names: list[str]) -> list[list[Any]]:
    """A header, and the rows that the model found least likely."""
    table, rows = evaluation.table, np.argsort(log_probs)[:_SAMPLE_ROWS]
    columns: list[tuple[Any, Any]] = [(table.sheet.unit, table.features.index[rows])]
    if table.target is not None:
        predictions = evaluation.saved.estimator.predict(table.features.iloc[rows]).ravel()
        shown = map(figure, predictions) if table.task == "regression" else predictions
        columns += [(table.target.name, _shown(table.target.iloc[rows])), ("predicted", shown)]
    columns.append(("NLL", map(figure, -log_probs[rows])))
    columns += [(name, _shown(table.features[name].iloc[rows])) for name in names]
    header, cells = zip(*columns, strict=True)
    return [list(header), *map(list, zip(*cells, strict=True))]


def _shown(column: pd.Series) -> pd.Series:
    is_numeric = column.dtype.kind == "f"
    return as_text(column.map("{:.7g}".format, na_action="ignore") if is_numeric else column)
