"""The timer and the record that the measuring scripts share."""

from collections import Counter
from types import SimpleNamespace

import pandas as pd
import pytest

from experiments.studies.business import common
from experiments.tracking import recording


def test_a_coarse_clock_times_a_quick_call(monkeypatch):
    spent = Counter()
    clock = SimpleNamespace(process_time=lambda: spent.total() // 4 * 0.004)
    monkeypatch.setattr(recording, "time", clock)
    calls = {"quick": lambda: spent.update(quick=1), "slow": lambda: spent.update(slow=7)}
    times = recording.seconds_in_turns(calls, budget=1)
    assert times == pytest.approx({"quick": 0.001, "slow": 0.007}, rel=0.05)


@pytest.mark.parametrize(
    ("worst", "expected"),
    [(False, {"error_of_p_0": 3, "error_of_p_0_se": 2}), (True, {"error_of_p_0_max": 7})],
)
def test_every_run_is_logged_and_their_summary_written(tmp_path, monkeypatch, worst, expected):
    def toy(data):
        return ({"table": "t", "model": "m", "error of P(0)": error} for error in (1, 1, 7))

    logged = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(recording, "log_measurement", lambda _, params, *__: logged.append(params))
    recording.record("toys", "experiments.studies.a.b", common._runs(toy, tmp_path), worst=worst)
    assert [params["split"] for params in logged] == [0, 1, 2]
    (row,) = pd.read_csv("outputs/measured/a_b.csv").to_dict("records")
    assert row.items() >= ({"study": "toy", "runs": 3} | expected).items() and row["processor"]
