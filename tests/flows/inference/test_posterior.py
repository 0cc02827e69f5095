import math
import pickle
import subprocess
import sys

import matplotlib.pyplot as plt
import pytest
import torch

from flows.inference import Posterior


@pytest.fixture
def posterior():
    """Standard normal draws, weighted so that `rate` has the mean 1."""
    draws = torch.randn(20_000, 5, dtype=torch.float64)
    figures = {"log_evidence": -3.5, "log_evidence_error": math.inf, "khat": 0.2, "calls": 7}
    shapes = {"rate": (), "grid": (2, 2)}
    return Posterior(draws, shapes, log_weights=draws[:, 0], warnings=["odd"], **figures)


def test_summaries_and_draws_follow_the_weights(posterior):
    assert posterior.names == ["rate", "grid[0, 0]", "grid[0, 1]", "grid[1, 0]", "grid[1, 1]"]
    exact = {"mean": 1, "sd": 1, "5%": -0.645, "50%": 1, "95%": 2.645}
    assert posterior.summary()["rate"] == pytest.approx(exact, abs=0.2)
    assert posterior.effective_size == pytest.approx(20_000 / math.e, rel=0.25)
    assert posterior.sample(50_000)[:2000, 0].mean() == pytest.approx(1, abs=0.12)
    assert posterior.sample(0).shape == (0, 5)
    assert "grid[1, 0]" in str(posterior.summary()) and "Warning: odd" in str(posterior.summary())


def test_a_file_holds_everything(posterior, tmp_path):
    posterior.save(tmp_path / "saved")
    loaded = Posterior.load(str(tmp_path / "saved"))
    assert repr(loaded) == repr(posterior) and loaded.calls == 7
    assert torch.equal(loaded.sample(100), posterior.sample(100))


def test_a_failed_save_leaves_the_old_file(posterior, tmp_path):
    (tmp_path / "saved").write_text("old")
    posterior.khat = object()
    with pytest.raises(TypeError):
        posterior.save(tmp_path / "saved")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved[:-20],
        lambda saved: pickle.dumps({"kind": "posterior"}),
        lambda saved: saved.replace(b'"rate": []', b'"rate": [2]'),
        lambda saved: saved.replace(b'"draws"', b'"other"'),
        lambda saved: saved.replace(b'"version": 1', b'"version": 2'),
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    path = tmp_path / "saved"
    Posterior(torch.randn(9, 1), {"rate": ()}).save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"damaged|version 2"):
        Posterior.load(path)


def test_arviz_gets_arrays_in_their_shapes(posterior):
    pytest.importorskip("arviz")
    data = posterior.to_arviz(3000).posterior
    assert data["grid"].shape == (1, 3000, 2, 2) and data.attrs["log_evidence"] == -3.5
    assert float(data["rate"].mean()) == pytest.approx(1, abs=0.1)


def test_arviz_gets_chains_as_they_ran_and_loses_no_name():
    pytest.importorskip("arviz")
    draws = torch.randn(40, 1, dtype=torch.float64)
    data = Posterior(draws, {"rate": ()}, chains=4).to_arviz().posterior
    assert data["rate"].values.tolist() == draws.view(4, 10).tolist()
    with pytest.raises(ValueError, match="keeps the name 'draw'"):
        Posterior(draws, {"draw": ()}).to_arviz()


def test_the_corner_plot_shows_the_chosen_columns(posterior):
    figure = posterior.plot(["grid[1, 0]", "rate"], truth=[1, 0, 0, 0, 0])
    plt.close(figure)
    assert [axes.get_xlabel() for axes in figure.axes] == ["", "grid[1, 0]", "rate"]
    assert sum(figure.axes[2].get_xlim()) / 2 == pytest.approx(1, abs=0.5)
    with pytest.raises(ValueError, match="no parameter 'rat'"):
        posterior.plot(["rat"])


def test_the_extras_are_not_imported_until_needed():
    script = "import sys, flows.inference; sys.exit(bool({'arviz', 'matplotlib'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_saving_over_a_private_file_keeps_it_private_through_a_link(tmp_path):
    (path := tmp_path / "posterior").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    Posterior(torch.randn(9, 1).double(), {"rate": ()}).save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert len(Posterior.load(path).draws) == 9
