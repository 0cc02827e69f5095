"""Whether a calibrated posterior can be believed."""

import math

import torch

from flows.inference.posterior import Posterior
from flows.inference.surrogate import Surrogate

_WORST_LOG_LIKELIHOOD_ERROR = 0.3
_LEAST_PROBABLE_MISFIT = 1e-6


def check_surrogate(
    posterior: Posterior, surrogate: Surrogate, inputs: torch.Tensor, hoped_log_evidence: float
) -> None:
    """Add the surrogate's error to the evidence's, and note what is wrong.

    `inputs` are draws from the posterior, in the surrogate's coordinates. `hoped_log_evidence` is
    that of the hopeful likelihood, which also counts what the calls have not ruled out.
    """
    size, n_outputs = inputs.shape[1], surrogate.n_outputs
    misfits = -2 * surrogate.log_likelihood(inputs)
    # Only calls that fit about as well as the posterior's draws tell how accurate it is there.
    errors = surrogate.left_out_errors()[surrogate.misfits < misfits.nanquantile(0.9) + 2]
    if len(errors) < size + 2:
        error = math.inf
        posterior.warnings.append(
            f"only {len(errors)} of the simulator's calls fit the data as well as the posterior's "
            "draws, too few to check the surrogate there: raise budget"
        )
    elif (error := float(errors.square().mean().sqrt())) > _WORST_LOG_LIKELIHOOD_ERROR:
        posterior.warnings.append(
            f"the surrogate misses the log-likelihood of left-out calls by {error:.2g}, so the "
            "posterior may be wrong: raise budget, and see that the simulator is smooth and "
            "not random"
        )
    posterior.log_evidence_error = math.hypot(posterior.log_evidence_error or 0.0, error)

    if posterior.log_evidence is not None and hoped_log_evidence > posterior.log_evidence + 1:
        posterior.warnings.append(
            "the calls leave parts of the prior unexplored that may hold more of the posterior "
            "than was found: raise budget, or narrow the prior"
        )

    best = surrogate.misfits.min()
    if torch.special.gammaincc(best.new_tensor(n_outputs / 2), best / 2) < _LEAST_PROBABLE_MISFIT:
        posterior.warnings.append(
            f"no call fits the data: the best has a chi-square of {best:.4g} on {n_outputs} "
            "outputs. The best fit was not found, or the model, the prior or noise_sd is wrong"
        )
