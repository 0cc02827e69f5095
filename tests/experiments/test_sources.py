import pytest

from experiments.engine import sources

FILES = {
    "__init__": "from lab.used import f\nfrom lab.unused import g\n",
    "method": '"""Docs."""\nfrom lab import f\n\ndef fit():\n    from . import late\n',
    "used": "import numpy\n\ndef f():\n    return 1\n",
    "unused": "def g():\n    return 2\n",
    "late": "x = 1\n",
}


@pytest.fixture
def fingerprint(tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    monkeypatch.syspath_prepend(tmp_path)

    def fingerprint(**edits):
        for name, text in (FILES | edits).items():
            (tmp_path / "lab" / f"{name}.py").write_text(text)
        for cached in vars(sources).values():
            getattr(cached, "cache_clear", lambda: None)()
        return sources.fingerprint("lab.method")

    return fingerprint


def test_prose_layout_and_unused_code_do_not_count(fingerprint):
    reworded = 'import numpy\n# why\ndef f( ):\n    """Now explained."""\n    return (1)\n'
    assert fingerprint() == fingerprint(used=reworded, unused="def g():\n    return 3\n")


@pytest.mark.parametrize("edit", [{"used": "def f():\n    return 5\n"}, {"late": "x = 2\n"}])
def test_code_that_runs_counts(fingerprint, edit):
    assert fingerprint() != fingerprint(**edit)


def test_a_method_depends_on_neither_its_neighbours_nor_the_reporting():
    def used(method):
        return sources.used_modules(f"experiments.methods.{method}", "experiments.fitting")

    assert {"bayes.training.loop", "bayes.linear", "flows.spline"} <= used("supervised")
    unrelated = ("priorflow.cli", "priorflow.plots", "priorflow.estimators.density")
    unrelated += ("experiments.reporting", "experiments.tracking", "experiments.methods.linear")
    assert not [module for module in used("supervised") if module.startswith(unrelated)]
    for peer in ("ngboost_trees", "lightgbm_trees", "tabm_network", "gaussian_process"):
        assert {module.partition(".")[0] for module in used(peer)} == {"experiments"}
