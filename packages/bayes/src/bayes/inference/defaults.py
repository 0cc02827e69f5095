"""Every tuned number of `bayes.fit`. They were chosen on simulations and the tuning tables."""

# The prior, where the user gives none.
WEIGHT_GAIN = 1.2  # a weight's sd, times the root of its layer's fan-in
NORMALISATION_GAIN_SD = 0.3  # around 1
LIKELIHOOD_PARAMETER_SD = 2.0  # around its starting value

# Effort.
STEPS = {"sampling": 3000, "laplace": 1200, "variational": 2000, "ensemble": 1000}
CHAINS, CHAINS_FOR_FEW_WEIGHTS, MEMBERS, VARIATIONAL_DRAWS = 8, 32, 5, 4
FEW_WEIGHTS = 64
# A batch is all the rows, unless it would pass one of these.
LARGEST_BATCH, ROWS_TIMES_WEIGHTS_IN_A_BATCH, SMALLEST_BATCH = 2048, 6_000_000, 128
ROWS_IN_A_BLOCK = 2048
LEARNING_RATE = 0.02

# Sampling. The shares are of all the steps.
OPTIMISING_SHARE, WARM_UP_SHARE = 0.1, 0.3
DRAWS, DRAWS_FOR_FEW_WEIGHTS = 400, 4096
FRICTION, DENSE_FRICTION = 0.005, 0.1
ENERGY_ERROR, DENSE_ENERGY_ERROR = 1e-3, 1e-4  # its variance in a step, for each weight
MINIBATCH_HEATING = 0.1  # the most that gradient noise may add to the temperature of 1
WARM_UP_GAIN, SAMPLING_GAIN = 0.03, 0.005
MASS_RATE = 0.03
DIVERGENT_ENERGY_ERROR = 1000.0
LARGEST_DIVERGENCE_RATE = 0.01  # of a chain's checks
LARGEST_R_HAT = 1.5

# Laplace.
EVIDENCE_ROUNDS = 4
LARGEST_RANK = 4096  # of the matrix to factorise: weights, or rows times outputs if that is less
LARGEST_JACOBIAN = 2**26  # its entries, where it is kept

# Limits.
PREDICTIVE_DRAWS = 400
LARGEST_STATE = 2**27  # chains times weights, and draws times weights
