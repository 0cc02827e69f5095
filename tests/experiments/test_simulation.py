"""The quick part of the study on tables of known truth."""

import pytest

from experiments.simulation import checks
from experiments.simulation.tables import FLAWS, OUTCOMES, Scenario
from priorflow.members import Linear

# Each kind of outcome once, and each flaw twice.
SCENARIOS = [Scenario(name, 600, FLAWS[turn % len(FLAWS)]) for turn, name in enumerate(OUTCOMES)]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda each: f"{each.outcome}-{each.flaw}")
def test_ranges_are_calibrated_and_means_unbiased(scenario):
    assert [check for check in checks.run(scenario, preset="fast") if not check.passes] == []


def test_the_checks_catch_a_model_that_misses_a_column():
    class Blind(Linear):
        def predict(self, state, rows):
            return 0 * super().predict(state, rows)[0]

    found = checks.run(Scenario("normal", 600), members=[Blind(style="ridge")])
    assert ("bias", "high x0") in [check[:2] for check in found if not check.passes]
