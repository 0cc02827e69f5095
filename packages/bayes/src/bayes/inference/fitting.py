"""`bayes.fit`: one call from a module, a likelihood and rows to a posterior."""

import warnings
from numbers import Integral
from typing import Any

import torch
from torch import nn

from bayes.checks import check_counts
from bayes.inference import defaults
from bayes.inference.diagnostics import scale_warnings
from bayes.inference.ensemble import ensemble
from bayes.inference.laplace import laplace
from bayes.inference.model import LikelihoodChoice, Model
from bayes.inference.network import Network
from bayes.inference.posterior import Posterior
from bayes.inference.prior import vector_prior
from bayes.inference.problem import Problem
from bayes.inference.progress import Progress
from bayes.inference.rows import Rows, checked_rows
from bayes.inference.sampling import sample
from bayes.inference.variational import variational
from bayes.posterior import BayesianModule
from bayes.priors import ScaleMixturePrior

_METHODS = {
    "sampling": sample,
    "laplace": laplace,
    "variational": variational,
    "ensemble": ensemble,
}


def fit(
    module: nn.Module,
    X: Any,
    y: Any,
    likelihood: LikelihoodChoice = "gaussian",
    method: str = "sampling",
    prior: ScaleMixturePrior | None = None,
    seed: int = 0,
    *,
    sample_weight: Any = None,
    steps: int | None = None,
    chains: int | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Posterior:
    """The posterior over the trainable parameters of `module`, which is left as it is.

    Args:
        module: maps `X` to (rows, outputs). It runs in `eval()` mode, so without dropout.
        X: a tensor or array with the rows first, or a tuple of them for several arguments.
            Standardise numeric columns.
        y: the targets, (rows, ...).
        likelihood: `"gaussian"` (an output and a learned noise for each column of `y`),
            `"heteroscedastic"` (a mean and a scale as outputs), `"categorical"` (logits), a
            function from outputs to a torch `Distribution`, or a `bayes.Likelihood`.
        method: `"sampling"`, `"laplace"`, `"variational"` or `"ensemble"`.
        prior: the prior of every weight as it is. With None, Bayesian layers keep their own, and
            other weights get a Gaussian scaled to their layer's fan-in. If no layer has its own,
            sampling and Laplace also learn factors on that scale, and the two named Gaussian
            likelihoods standardise the targets inside the fit.
            Laplace and ensembles take a scale mixture as the Gaussian of the same variance.
        seed: fixes the fit and the posterior's draws. Torch's global generator is not used.
        sample_weight: how many times each row counts, (rows,).
        steps: the number of gradient steps. Laplace with 0 keeps a trained module's weights.
        chains: the sampler's chains, the ensemble's members, or the draws in a variational step.
        batch_size: the rows in a step. By default it is all of them, up to a limit on the work.
        progress: whether to show a bar. By default it shows in terminals and notebooks.

    >>> X = torch.linspace(-1, 1, 50)[:, None]
    >>> y = 2 * X[:, 0] + 0.1 * torch.randn(50)
    >>> posterior = fit(nn.Linear(1, 1), X, y, method="laplace", steps=200)
    >>> posterior.sample_predictions(X, 10).shape, posterior.predictive(X).batch_shape
    (torch.Size([10, 50, 1]), torch.Size([50]))
    """
    _check_options(method, prior, seed, steps, chains, batch_size)
    steps = defaults.STEPS[method] if steps is None else steps
    bar = Progress(method, steps, progress)
    with torch.inference_mode(False), torch.enable_grad():
        problem = build_problem(
            module, X, y, likelihood, prior, seed, sample_weight, batch_size, bar, steps == 0
        )
        n_chains = _checked_chains(problem, method, chains)
        approximation, own_warnings = _METHODS[method](problem, steps, n_chains)
    bar.finish()

    rows, messages = problem.rows, scale_warnings(problem) + own_warnings
    for message in messages:
        warnings.warn(message, stacklevel=2)
    # A bandit that refits with one seed must not get the same noise in its draws each time.
    stream_seed = hash((int(seed), len(rows), float(rows.y.double().nan_to_num(0, 0, 0).sum())))
    return Posterior(
        problem.model,
        approximation,
        method=method,
        warnings=messages,
        seed=stream_seed,
        row_shapes=[list(part.shape[1:]) for part in rows.inputs],
    )


def build_problem(
    module: nn.Module,
    X: Any,
    y: Any,
    likelihood: LikelihoodChoice,
    prior: ScaleMixturePrior | None,
    seed: int,
    sample_weight: Any,
    batch_size: int | None,
    progress: Progress,
    is_trained: bool = False,
) -> Problem:
    """Check the input. A module that `is_trained` has its outputs in the targets' units already."""
    network = Network(module)
    rows = checked_rows(X, y, sample_weight, network)
    network.fix_batch_statistics(rows.spread(defaults.ROWS_IN_A_BLOCK).inputs)
    some_inputs = rows.spread(defaults.SMALLEST_BATCH).inputs
    with torch.no_grad():
        outputs, again = (network.call(network.flat.tensors, some_inputs) for _ in range(2))
    if not outputs.isfinite().all():
        raise ValueError("the module's outputs are not finite: check its weights, and scale X")
    if (outputs - again).abs().max() > 1e-4 * outputs.abs().max():
        raise ValueError("the module's outputs are random in eval() mode: switch that noise off")

    model = Model(network, likelihood, outputs.shape[1])
    is_bayesian = any(isinstance(layer, BayesianModule) for layer in module.modules())
    prior_is_default = prior is None and not is_bayesian
    rows = model.adapt_to(rows, standardise=prior_is_default and not is_trained)
    _check_likelihood(model, rows)
    if batch_size is None:
        affordable = defaults.ROWS_TIMES_WEIGHTS_IN_A_BATCH // network.flat.size
        batch_size = min(max(affordable, defaults.SMALLEST_BATCH), defaults.LARGEST_BATCH)
    generator = torch.Generator(network.device).manual_seed(int(seed))
    return Problem(
        model, vector_prior(model, prior), rows, batch_size, generator, progress, prior_is_default
    )


def _check_options(
    method: str, prior: object, seed: object, steps: object, chains: object, batch_size: object
) -> None:
    if method not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, _METHODS))}, got {method!r}")
    if not isinstance(prior, ScaleMixturePrior | None):
        raise TypeError(f"prior must be a bayes.ScaleMixturePrior or None, got {prior!r}")
    if not isinstance(seed, Integral):
        raise TypeError(f"seed must be a whole number, got {seed!r}")
    if method == "laplace" and chains is not None:
        raise ValueError("method='laplace' fits one network, so it takes no `chains`")
    counts = {"steps": steps, "chains": chains, "batch_size": batch_size}
    if method == "laplace" and steps == 0:
        del counts["steps"]
    check_counts(**{name: count for name, count in counts.items() if count is not None})


@torch.no_grad()
def _check_likelihood(model: Model, rows: Rows) -> None:
    """Let a fault in the user's likelihood or targets show now, and not as a divergence."""
    weights, start = model.network.flat.tensors, 0
    for block in rows.split(defaults.ROWS_IN_A_BLOCK):
        log_probs = model.likelihood.log_prob(model.network.call(weights, block.inputs), block.y)
        if log_probs.shape != (len(block),):
            raise ValueError(
                f"the likelihood must give one log-probability for each of {len(block)} rows, "
                f"got the shape {tuple(log_probs.shape)} from y of shape {tuple(block.y.shape)}"
            )
        if not log_probs.isfinite().all():
            row = start + int((~log_probs.isfinite()).nonzero()[0])
            raise ValueError(
                f"the log-likelihood of row {row} is not finite at the module's weights"
            )
        start += len(block)


def _checked_chains(problem: Problem, method: str, chains: int | None) -> int:
    is_small = problem.has_few_weights and len(problem.rows) <= defaults.MANY_ROWS
    usual = {
        "sampling": defaults.CHAINS_FOR_FEW_WEIGHTS if is_small else defaults.CHAINS,
        "laplace": 1,
        "variational": defaults.VARIATIONAL_DRAWS,
        "ensemble": defaults.MEMBERS,
    }
    n_chains = chains or usual[method]
    if n_chains * problem.size > defaults.LARGEST_STATE:
        raise ValueError(
            f"the module is too large for method={method!r}: {n_chains} copies of its "
            f"{problem.size:,} trainable weights are more than {defaults.LARGEST_STATE:,}. "
            "Freeze its first layers, or ask for fewer `chains`"
        )
    return n_chains
