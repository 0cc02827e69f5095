"""`priorflow fit`: from a table to a model file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from priorflow.cli.advice import column_advice
from priorflow.cli.choices import new_estimator, read_choices
from priorflow.cli.evaluate import say_scores
from priorflow.cli.hold_out import hold_out
from priorflow.cli.messages import fit_warnings
from priorflow.cli.progress import showing_progress
from priorflow.cli.saved import blaming, remember
from priorflow.cli.shell import end_start_up, say, say_notes
from priorflow.io.errors import InputError, listed, quoted
from priorflow.io.reader import TypedTable, read_for_fit
from priorflow.io.writer import check_output
from priorflow.report.evaluation import Evaluation
from priorflow.report.words import figure
from priorflow.table.kinds import KINDS

_MEANINGS = {
    "group_by": "new rows come from new groups of",
    "order_by": "new rows come later by",
    "exposure": "the expected outcome is proportional to",
    "weight": "rows count by",
}
_FEW_VALUES = 12


def run_fit(
    data: Path,
    output: Path,
    report: Path | None,
    names_by_kind: dict[str, list[str] | None],
    reading: dict[str, Any],
    choices: dict[str, Any],
) -> None:
    """Fit and save. `choices` are the estimator's parameters, None where the user gave none."""
    check_output(output, data)
    if report is not None:
        check_output(report, data)
        if report.resolve() == output.resolve():
            raise InputError(f"{report}: --report and --output must name different files")
    if reading["target"] is None and reading["task"] is None:
        raise InputError(f"{data}: pass --target COLUMN, or --task density to model whole rows")
    kinds = {name: kind for kind, names in names_by_kind.items() for name in names or ()}
    if len(kinds) < sum(len(set(names or ())) for names in names_by_kind.values()):
        raise InputError("a column can be only one of --numeric, --categorical, --date and --text")
    parameters = read_choices(choices)
    if report is not None and "time_budget" in parameters:
        parameters["time_budget"] /= 2  # for each of the two fits
    end_start_up()
    table = read_for_fit(data, kinds=kinds, **reading)
    estimator = new_estimator(table, parameters)
    _describe(table)
    warned = fit_warnings(column_advice(table), table.sheet.unit)
    with blaming(data, table.sheet.unit), warned as give_advice:
        if report is not None:
            training, held, way = hold_out(table, parameters["random_state"])
            say(f"Setting {len(held.features):,} rows aside for the report: {way}", aside=False)
            trial = _fit(new_estimator(table, parameters), training, give_advice)
            evaluation = Evaluation.of(trial, held)
            say_scores(evaluation)
            say_notes(evaluation.caveats)
            say(f"Fitting again, on all {len(table.features):,} rows", aside=False)
        _fit(estimator, table, give_advice)
    remember(estimator, table, give_advice.said)
    estimator.save(output)
    _describe_model(estimator)
    say(f"Wrote {output}; NLL on held-out rows: {estimator.validation_nll_:.3f}", aside=False)
    if report is not None:
        from priorflow.report.page import write_report

        origin = (
            f"These rows were set aside: {way}. The figures are those of a fit to "
            f"{len(training.features):,} other rows. The saved model was then fitted to all "
            f"{len(table.features):,}."
        )
        with blaming(data, table.sheet.unit):
            write_report(evaluation, output.name, report, origin, saved=estimator)
        say(f"Wrote {report}", aside=False)


def _fit(estimator: Any, table: TypedTable, on_check: Callable[[], None]) -> Any:
    with showing_progress(on_check, getattr(estimator, "time_budget", None)) as callback:
        return estimator.fit(
            table.features, table.outcomes, sample_weight=table.weights, callback=callback
        )


def _describe_model(estimator: Any) -> None:
    if atoms := getattr(estimator, "atoms_", None):
        values = ", ".join(f"{atom:g}" for atom in atoms)
        say(f"Values with a probability of their own: {values} (--atoms overrules)", aside=False)
    if step := getattr(estimator, "grid_step_", None):
        say(f"The target lies on a grid of step {step:g} (--grid overrules)", aside=False)
    if getattr(estimator, "series_by_", None) is not None:
        _describe_panel(estimator)
    elif estimator.model == "ensemble":
        weights = estimator.member_weights_
        shares = (f"{name} {weights[name]:.0%}" for name in sorted(weights, key=weights.get)[::-1])
        say(f"Weights in the stack: {', '.join(shares)}", aside=False)


def _describe_panel(estimator: Any) -> None:
    encoder = estimator._encoder
    clock, named = encoder.clock, f" by {listed(encoder.keys)}" if encoder.keys else ""
    season = f"a season of {clock.period}" if clock.period > 1 else "no season"
    about = f"{len(encoder.ends):,} series{named}, one row a {clock.step_name}, with {season}"
    say(f"Forecasts {about} (--series-by overrules)", aside=False)
    if backtest := estimator.metadata_.get("backtest"):
        methods = {"model": "this model", "last_value": "the last value"}
        methods |= {"seasonal_naive": "the last season"} if clock.period > 1 else {}
        errors = (f"{name} {figure(backtest['overall'][key])}" for key, name in methods.items())
        reach = f"up to {backtest['horizon']} ahead, from {len(backtest['rows'])} earlier time(s)"
        say(f"Mean absolute error {reach}: {', '.join(errors)}", aside=False)


def _describe(table: TypedTable) -> None:
    """Print what was decided, each decision with the flag that overrules it."""
    n_rows, n_gaps = len(table.features), table.features.isna().sum().sum()
    lines = [f"Read {n_rows:,} rows of {table.sheet.source.path}; {n_gaps:,} cells are missing"]
    lines += [f"  {note}" for note in table.sheet.notes]
    lines.append(f"Task: {table.task} (--task overrules)")
    if table.target is not None:
        values = table.target.value_counts().index
        if table.task == "classification":
            detail = f"{len(values)} classes: {listed(values, 8)}"
        else:
            detail = f"from {values.min():g} to {values.max():g}"
            is_plain = table.ranges is None and "exposure" not in table.roles
            if is_plain and 2 < len(values) <= _FEW_VALUES < n_rows:
                detail += f", {len(values)} values; if they are labels, pass --task classification"
        lines.append(f"Target: {quoted(table.target.name)}, {detail}")
    roles = {role: name for role, name in table.roles.items() if role in _MEANINGS}
    lines += [f"  {_MEANINGS[role]} {quoted(name)}" for role, name in roles.items()]
    lines.append("Columns (--numeric, --categorical, --date, --text and --drop overrule):")
    features = [n for n in table.kinds if n not in (roles.get("group_by"), roles.get("exposure"))]
    for kind in KINDS:
        if names := [name for name in features if table.kinds[name] == kind]:
            lines.append(f"  {kind}: {listed(names, 50)}")
    for line in lines:
        say(line, aside=False)
