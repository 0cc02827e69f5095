"""NumPyro's NUTS on the models of `posteriordb.py`, until 1,000 draws are effective.

    python experiments/studies/inference/numpyro_models.py MODEL SEED DRAWS.npz

It needs `pip install numpyro`, and not torch, so it can have an environment of its own. One chain
warms up for 1,000 steps at the default settings, in float64, and draws 4,000 at a time, so that
it seldom compiles twice. The CPU time includes compilation, but not the imports.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import factor, sample
from numpyro.diagnostics import effective_sample_size
from numpyro.distributions import constraints

WANTED, BLOCK, MOST_BLOCKS = 1000, 4000, 5
Data = dict[str, np.ndarray]


def flat(name: str, support: Any = constraints.real, shape: tuple[int, ...] = ()) -> Any:
    return sample(name, dist.ImproperUniform(support, (), shape))


def report(*values: Any) -> None:
    numpyro.deterministic("theta", jnp.hstack(values))


def regression(priors: Callable[[], tuple[Any, Any]], data: Data) -> None:
    beta, sd = priors()
    miss = beta - data["least_squares"]
    factor("y", -0.5 * (data["rss"] + miss @ data["gram"] @ miss) / sd**2 - data["n"] * jnp.log(sd))
    report(beta, sd)


def normal_and(size: int, noise: Any) -> tuple[Any, Any]:
    return sample("beta", dist.Normal(np.zeros(size), 10.0)), sample("sd", noise())


def diamonds_priors() -> tuple[Any, Any]:
    b, intercept = sample("b", dist.Normal(np.zeros(24))), sample("a", dist.StudentT(3, 8, 10))
    return jnp.append(b, intercept), sample("sd", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))


def garch11(data: Data) -> None:
    mu, alpha0 = flat("mu"), flat("alpha0", constraints.positive)
    alpha1, share = sample("alpha1", dist.Uniform()), sample("share", dist.Uniform())
    beta1, first = share * (1 - alpha1), data["sigma1"] ** 2
    factor("jacobian", jnp.log1p(-alpha1))
    shocks = alpha0 + alpha1 * (data["y"][:-1] - mu) ** 2
    later = jax.lax.scan(lambda last, shock: (shock + beta1 * last,) * 2, first, shocks)[1]
    sample("y", dist.Normal(mu, jnp.sqrt(jnp.append(first, later))), obs=data["y"])
    report(mu, alpha0, alpha1, beta1)


def gauss_mix(data: Data) -> None:
    mu = flat("mu", constraints.ordered_vector, (2,))
    sd, share = sample("sd", dist.HalfNormal(2 * np.ones(2))), sample("share", dist.Beta(5, 5))
    parts = dist.Normal(mu, sd).log_prob(data["y"][:, None]) + jnp.log(
        jnp.hstack([share, 1 - share])
    )
    factor("y", jnp.logaddexp(*parts.T).sum() + dist.Normal(0, 2).log_prob(mu).sum())
    report(mu, sd, share)


def lotka_volterra(data: Data) -> None:
    means, sds = np.array([[1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]])
    rates = sample("rates", dist.TruncatedNormal(means, sds, low=0.0))
    start = sample("start", dist.LogNormal(np.log([10, 10])))
    sd = sample("sd", dist.LogNormal(-np.ones(2)))

    def slope(state: Any) -> Any:
        return (rates[::2] - rates[1::2] * jnp.exp(state[::-1])) * np.array([1, -1])

    def half_year(state: Any, _: None) -> tuple[Any, Any]:
        k1 = slope(state)
        k2 = slope(state + k1 / 4)
        k3 = slope(state + k2 / 4)
        return state + (k1 + 2 * k2 + 2 * k3 + slope(state + k3 / 2)) / 12, state

    states = jax.lax.scan(half_year, jnp.log(start), length=2 * len(data["counts"]) - 1)[1]
    sample("y", dist.Normal(states[::2], sd, validate_args=False), obs=np.log(data["counts"]))
    report(rates, start, sd)


def eight_schools(data: Data, centred: bool = False) -> None:
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    x = sample("x", (dist.Normal(mu, tau) if centred else dist.Normal()).expand([8]))
    sample("y", dist.Normal(x if centred else mu + tau * x, data["sigma"]), obs=data["y"])
    report(mu, tau, x)


def gp_pois_regr(data: Data) -> None:
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    z = sample("z", dist.Normal(np.zeros(11)))
    kernel = alpha**2 * jnp.exp(-0.5 * ((data["x"] - data["x"][:, None]) / rho) ** 2)
    f = jnp.linalg.cholesky(kernel + 1e-10 * np.eye(11)) @ z
    factor("k", (data["k"] * f - jnp.exp(f)).sum())
    report(rho, alpha, z)


def radon(data: Data) -> None:
    county = (data["county"] - data["county"].min()).astype(int)
    scales = sample("scales", dist.HalfNormal(np.ones(2)))
    mu, beta = sample("means", dist.Normal(np.zeros(2), 10))
    alpha = sample("alpha", dist.Normal(mu, scales[1]).expand([county.max() + 1]))
    sample("y", dist.Normal(alpha[county] + beta * data["floor"], scales[0]), obs=data["log_radon"])
    report(scales, mu, beta, alpha)


MODELS: dict[str, Callable[[Data], None]] = {
    "earnings": partial(
        regression, lambda: (flat("beta", shape=(2,)), flat("sd", constraints.positive))
    ),
    "garch11": garch11,
    "gauss_mix": gauss_mix,
    "sblrc": partial(regression, partial(normal_and, 5, partial(dist.HalfNormal, 10))),
    "ark": partial(regression, partial(normal_and, 6, partial(dist.HalfCauchy, 2.5))),
    "lotka_volterra": lotka_volterra,
    "eight_schools": eight_schools,
    "eight_schools_centred": partial(eight_schools, centred=True),
    "gp_pois_regr": gp_pois_regr,
    "diamonds": partial(regression, diamonds_priors),
    "radon": radon,
}


def main(name: str, seed: int, file: str) -> None:
    numpyro.enable_x64()
    path = Path(os.environ["PRIORFLOW_DATA_MIRROR"], "posteriordb", "data.json")
    columns = json.loads(path.read_text())[name.removesuffix("_centred")]
    model = partial(MODELS[name], {key: np.array(value, float) for key, value in columns.items()})
    blocks: list[np.ndarray] = []
    start, divergences = time.process_time(), 0
    kernel = numpyro.infer.NUTS(model)
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=1000, num_samples=BLOCK, progress_bar=False)
    key = jax.random.PRNGKey(seed)
    while len(blocks) < MOST_BLOCKS:
        mcmc.run(mcmc.last_state.rng_key if blocks else key)
        mcmc.post_warmup_state = mcmc.last_state
        blocks.append(np.array(mcmc.get_samples()["theta"]))
        divergences += int(mcmc.get_extra_fields()["diverging"].sum())
        if (worth := effective_sample_size(np.concatenate(blocks)[None]).min()) >= WANTED:
            break
    seconds = time.process_time() - start
    np.savez(
        file,
        draws=np.concatenate(blocks),
        seconds=seconds,
        effective_size=worth,
        warned=divergences > 0,
    )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
