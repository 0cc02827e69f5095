"""What `bayes.fit` accepts, refuses and warns of, and the posterior's file."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, Poisson

import bayes

pytestmark = pytest.mark.filterwarnings("ignore:.*chains")
X = torch.randn(20, 3, generator=torch.Generator().manual_seed(0))
Y = X.sum(1) + X[:, 0].mul(9).sin()


def quick(module=None, X=X, y=Y, **options):
    options = {"method": "ensemble", "steps": 5} | options
    return bayes.fit(nn.Linear(3, 1) if module is None else module, X, y, **options)


def with_value(tensor, index, value):
    return tensor.index_put(tuple(map(torch.tensor, index)), torch.tensor(value))


class Noisy(nn.Linear):
    def forward(self, x):
        return nn.functional.dropout(super().forward(x))


REFUSED = {
    "X has 20 rows, but y has 19": {"y": Y[1:]},
    "X has a NaN or an infinite value in row 4, column 2": {"X": with_value(X, (4, 2), np.nan)},
    "y has a NaN in row 7": {"y": with_value(Y, (7,), np.nan)},
    "y is infinite in row 7": {"y": with_value(Y, (7,), np.inf)},
    "no row to fit": {"X": X[:0], "y": Y[:0]},
    r"cannot take X, of shape \(20, 2\)": {"X": X[:, :2]},
    "array of numbers": {"y": np.array(["a"] * 20)},
    "negative or not finite in row 0": {"sample_weight": -torch.ones(20)},
    "sample_weight must have the shape": {"sample_weight": torch.ones(3)},
    "need likelihood='heteroscedastic'": {"module": nn.Linear(3, 2)},
    "needs two outputs": {"likelihood": "heteroscedastic"},
    "at least two": {"likelihood": "categorical", "y": Y > 0},
    "the label 2": {"module": nn.Linear(3, 2), "likelihood": "categorical", "y": 2 * (Y > 0)},
    "likelihood must be one of": {"likelihood": "poisson"},
    r"batch shape \(20,\)": {"likelihood": lambda outputs: Normal(outputs, 1.0)},
    "must return a Distribution": {"likelihood": lambda outputs: outputs},
    "within the support": {"likelihood": lambda outputs: Poisson(outputs[:, 0].exp())},
    "one log-probability for each": {"likelihood": lambda o: Normal(o[:, 0], 1), "y": Y[:, None]},
    "method must be one of": {"method": "nuts"},
    "prior must be": {"prior": 1.0},
    "steps must be": {"steps": 0},
    "takes no `chains`": {"method": "laplace", "chains": 3},
    "too large for method='sampling'": {"method": "sampling", "chains": 10**8},
    "no trainable": {"module": nn.Linear(3, 1).requires_grad_(False)},
    "lazy": {"module": nn.LazyLinear(1)},
    "float32 or all float64": {"module": nn.Linear(3, 1).half()},
    "random in eval": {"module": Noisy(3, 1)},
    "must return one tensor": {"module": nn.GRU(3, 1)},
    "must return the shape": {"module": nn.Sequential(nn.Linear(3, 4), nn.Unflatten(1, (2, 2)))},
}


@pytest.mark.parametrize("message", REFUSED)
@pytest.mark.usefixtures("torch_validates")
def test_bad_input_is_refused_with_its_cause(message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick(**REFUSED[message])


def test_new_rows_are_checked_too():
    posterior = quick()
    with pytest.raises(ValueError, match=r"\[3\] in the fit, but now has \[4\]"):
        posterior.predictive(torch.zeros(2, 4))
    with pytest.raises(ValueError, match="NaN"):
        posterior.sample_predictions(X * np.nan, 2)
    with pytest.raises(ValueError, match="n must be"):
        posterior.sample_predictions(X, 0)


@pytest.mark.parametrize("method", ["sampling", "laplace", "variational", "ensemble"])
def test_shapes_for_classes_for_several_targets_and_for_no_rows(method):
    classes = quick(nn.Linear(3, 4), y=Y > 0, likelihood="categorical", method=method)
    assert classes.predictive(X).probs.shape == (20, 4)
    several = quick(nn.Linear(3, 2), y=X[:, :2], method=method)
    assert several.predictive(X).log_prob(X[:, :2]).shape == (20,)
    assert several.sample_predictions(X[:0], 3).shape == (3, 0, 2)
    assert classes.predictive(X[:0]).batch_shape == (0,)


def test_arrays_lists_zero_weights_and_grad_modes_change_nothing():
    module = nn.Linear(3, 1)
    expected = quick(module).predictive(X).mean
    backwards = X.double().numpy()[::-1].copy()[::-1]
    padded = {
        "X": torch.cat([X, X]),
        "y": torch.cat([Y, 9 * Y]),
        "sample_weight": [1] * 20 + [0] * 20,
    }
    for options in ({"X": backwards, "y": Y[:, None].tolist()}, padded):
        torch.testing.assert_close(quick(module, **options).predictive(backwards).mean, expected)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(quick(module, X + 0).predictive(X + 0).mean, expected)
            assert quick(module, method="laplace").sample_predictions(X + 0, 9).std(0).all()


def test_a_seed_repeats_the_draws_and_new_rows_or_calls_do_not():
    module = nn.Linear(3, 1)
    first, again, other = (quick(module, method="variational", seed=seed) for seed in (1, 1, 2))
    draws = first.sample_predictions(X, 4)
    assert torch.equal(draws, again.sample_predictions(X, 4))
    assert not torch.equal(draws, other.sample_predictions(X, 4))
    assert not torch.equal(draws, first.sample_predictions(X, 4))
    assert torch.equal(first.predictive(X).mean, first.predictive(X).mean)

    fits = [quick(module, X[:n], Y[:n], method="variational") for n in (19, 20)]
    noises = torch.stack([fit.sample_weights(200)["bias"][:, 0] for fit in fits])
    assert noises.corrcoef()[0, 1].abs() < 0.4


def test_threads_can_share_a_posterior():
    posterior = quick(method="variational")
    with ThreadPoolExecutor(3) as pool:
        means = list(pool.map(lambda rows: posterior.predictive(rows).mean, [X] * 3))
    assert all(torch.equal(mean, posterior.predictive(X).mean) for mean in means)


class Square(nn.Linear):
    """Its rows have two modes of the weight, which predict the same only for the first output."""

    def forward(self, x):
        slope = super().forward(x)
        return torch.cat([slope.square(), slope, slope], 1)


def test_chains_that_disagree_are_reported():
    with pytest.warns(UserWarning, match="disagree in their predictions"):
        posterior = bayes.fit(
            Square(1, 1, False),
            torch.ones(10, 1),
            torch.ones(10),
            lambda outputs: Normal(outputs[:, 0], 0.05),
            steps=200,
        )
    assert "R-hat" in posterior.warnings[0]


def test_chains_that_diverge_are_reported_and_their_draws_stay_finite():
    def walled(outputs):  # Half of the posterior's slope leads to a scale that torch refuses.
        return Normal(0 * outputs[:, 0], 1 - 2 * (outputs[:, 0] > 0.5).float())

    module = nn.Linear(1, 1, False)
    nn.init.zeros_(module.weight)
    with pytest.warns(UserWarning, match="diverged repeatedly"):
        posterior = bayes.fit(module, torch.ones(3, 1), torch.zeros(3), walled, steps=300, chains=4)
    assert posterior.sample_weights(500)["weight"].max() <= 0.5


def test_scales_that_the_prior_was_not_made_for_are_reported():
    with pytest.warns(UserWarning, match="Standardise the columns"):
        quick(X=1000 * X)
    with pytest.warns(UserWarning, match="standardise y"):
        quick(y=1000 * Y, prior=bayes.ScaleMixturePrior())
    columns = {"column_idx": {"a": 0, "b": 1, "c": 2}, "continuous_cols": ["a", "b", "c"]}
    with pytest.warns(UserWarning, match="fan_in_prior=True"):
        quick(bayes.BayesianTabMlp(**columns), y=Y / 4)
    assert quick(bayes.BayesianTabMlp(**columns, fan_in_prior=True), y=Y / 4).warnings == []


def test_the_progress_bar_shows_only_when_wanted(capsys):
    quick()
    assert capsys.readouterr() == ("", "")
    quick(progress=True)
    assert "100%" in capsys.readouterr().err


def test_the_file_is_safetensors_and_damage_is_noticed(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    module, path = nn.Linear(3, 1), tmp_path / "posterior.safetensors"
    quick(module).save(path)
    assert torch.equal(safetensors.load_file(path)["module/weight"], module.weight)
    with pytest.raises(ValueError, match="another module"):
        bayes.load(path, nn.Linear(4, 1))

    whole = path.read_bytes()
    torch.save(module, path)
    for content in (path.read_bytes(), b"", whole[:-4], whole[:-1] + bytes([whole[-1] ^ 1])):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved posterior, or it is damaged"):
            bayes.load(path, module)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    (path := tmp_path / "posterior").write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        quick().save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_the_users_likelihood_must_be_given_again(tmp_path):
    posterior, path = quick(likelihood=bayes.GaussianLikelihood()), tmp_path / "posterior"
    posterior.save(path)
    with pytest.raises(ValueError, match="pass it as `likelihood`"):
        bayes.load(path, nn.Linear(3, 1))
    loaded = bayes.load(path, nn.Linear(3, 1), bayes.GaussianLikelihood())
    assert torch.equal(loaded.predictive(X).variance, posterior.predictive(X).variance)


def test_saving_over_a_private_file_keeps_it_private_through_a_link(tmp_path):
    (path := tmp_path / "posterior").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    quick().save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert bayes.load(path, nn.Linear(3, 1)).method == "ensemble"
