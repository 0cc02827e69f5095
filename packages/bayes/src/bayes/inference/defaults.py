"""Every tuned number of `bayes.fit`. They were chosen on simulations and the tuning tables."""

# The prior, where the user gives none.
LOG_SCALE_SD = 0.5  # of the factor on each tensor's sd that sampling learns
LOG_RELEVANCE_SD, MOST_RELEVANCES = 0.7, 256  # of the factor on each column, and how many
NORMALISATION_GAIN_SD = 0.3  # around 1
# As shares of the targets' sd: the median of the noise's log-normal prior, and where it starts.
USUAL_NOISE, FIRST_NOISE = 0.5, 0.2
LIKELIHOOD_PARAMETER_SD = 2.0  # around its starting value

# Effort.
STEPS = {"sampling": 3000, "laplace": 1800, "variational": 2000, "ensemble": 1000}
CHAINS, CHAINS_FOR_FEW_WEIGHTS, MEMBERS, VARIATIONAL_DRAWS = 8, 32, 5, 4
FEW_WEIGHTS, MANY_ROWS = 64, 100_000
# A batch is all the rows, unless it would pass one of these.
LARGEST_BATCH, ROWS_TIMES_WEIGHTS_IN_A_BATCH, SMALLEST_BATCH = 2048, 6_000_000, 128
ROWS_IN_A_BLOCK = 2048
LEARNING_RATE = 0.02
SCALE_STRIDE = 0.05  # An optimiser left to itself would swell the scales, to shrink the weights.

# Sampling. The shares are of all the steps; DENSE is for models with few weights.
OPTIMISING_SHARE, WARM_UP_SHARE, DENSE_WARM_UP_SHARE = 0.1, 0.4, 0.3
DRAWS, DRAWS_FOR_FEW_WEIGHTS = 400, 4096
FRICTION, DENSE_FRICTION = 0.005, 0.1  # the share of a direction that a step replaces by noise
ENERGY_ERROR, DENSE_ENERGY_ERROR = 2e-3, 1e-4  # a step's variance, for each stiff direction
# What gradient noise may add to the temperature of 1, before the constant speed takes it away.
MINIBATCH_HEATING, DENSE_HEATING = 1.0, 0.2
WARM_UP_GAIN, SAMPLING_GAIN = 0.03, 0.005  # how fast a step size follows its error
STRAGGLER_GAP = 4.0  # in log-density, over the root of the size
MASS_RATE = 0.03
# Rotating the layers may take this many products for each row and weight; a gradient takes three.
ROTATION_BUDGET = 0.5
UPDATES_A_ROTATION, GRAM_DECAY = 20, 0.5
DIVERGENT_ENERGY_ERROR = 3.0
LARGEST_DIVERGENCE_RATE = 0.05  # of a chain's checks
LARGEST_R_HAT = 1.5

# Laplace.
ANCHOR_SD = 0.5  # of a typical weight, which is about how torch starts a layer
EVIDENCE_ROUNDS, FEW_ROUNDS, CHEAP_RANK = 12, 4, 1024  # Past that rank, a round takes seconds.
LARGEST_RANK = 4096  # of the matrix to factorise: weights, or rows times outputs if that is less
LARGEST_JACOBIAN = 2**26  # its entries, where it is kept

# Limits.
PREDICTIVE_DRAWS = 400
LARGEST_POLISHED_STATE = 2**20
LARGEST_STATE = 2**27  # chains times weights, and draws times weights
