# What `make experiment` runs. docs/pipeline.md lists every key.
seed: 0

datasets:
  concrete:
    splits: 2
    models: [ensemble, networks, lightgbm, bayesian_mlp, nsf, wide, linear]
  german:
    splits: 2
    models: [ensemble, networks, lightgbm, bayesian_mlp, wide, linear]
  wine_white:
    splits: 2
    models: [maf, realnvp, gaussian_mixture]
  # A file of your own joins like this:
  # houses:
  #   path: houses.csv
  #   target: price
  #   order_by: sold_on
  #   models: [ensemble, bayesian_mlp, linear]

# `params` override a method's defaults. Without `method`, they go to priorflow's estimator.
models:
  ensemble: {}
  networks:
    params: {members: [networks]}
  lightgbm:
    method: experiments.methods.lightgbm_trees:LightGBM
  wide:
    params: {model: wide}
  bayesian_mlp:
    params: {model: bayesian_mlp, max_steps: 400}
    search:
      trials: 20
      space:
        prior_sigma_1: {low: 0.1, high: 3.0, log: true}
        prior_sigma_2: {low: 0.002, high: 0.5, log: true, times: prior_sigma_1}
        prior_pi: {low: 0.2, high: 1.0}
        hidden_size: [32, 64]
        learning_rate: {low: 0.003, high: 0.03, log: true}
  maf:
    params: {model: maf}
    search:
      trials: 20
      params: {max_steps: 100}  # short trials keep this run quick; the final fit is longer
      space:
        n_blocks: {low: 1, high: 5, integer: true}
        hidden_size: [32, 64]
        learning_rate: {low: 0.002, high: 0.02, log: true}
  realnvp:
    params: {model: realnvp}
    search:
      trials: 20
      params: {max_steps: 100}
      space:
        n_blocks: {low: 2, high: 5, integer: true}
        hidden_size: [32, 64]
        learning_rate: {low: 0.002, high: 0.02, log: true}
  nsf:
    params: {model: nsf}
    search:
      trials: 20
      params: {max_steps: 100}
      space:
        n_blocks: {low: 1, high: 3, integer: true}
        hidden_size: [32, 64]
        learning_rate: {low: 0.002, high: 0.02, log: true}
  linear:
    method: experiments.methods.linear:Linear
  gaussian_mixture:
    method: experiments.methods.gaussian_mixture:GaussianMixture
    params: {max_components: 12}

# What `make benchmark` runs. Its models replace those of the same name above. It is sized for two
# cores: on more, raise `max_splits` and `max_trials`, and finished work is reused.
benchmark:
  datasets:
    # The regression flow is `nsf` alone: an affine flow over one target is a Gaussian at any depth.
    concrete:
      splits: 20
      models: &studied
        [ensemble, bayesian_mlp, wide, nsf, ngboost, catboost, deep_ensemble, mc_dropout, linear,
         no_weight_uncertainty, one_member, no_embeddings, gaussian_head, flow_head,
         prior_sigma_1, prior_sigma_2, prior_pi, nsf_depth]
    energy: {splits: 20, models: *studied}
    kin8nm:
      splits: 20
      max_trials: 8
      models: &regression
        [ensemble, bayesian_mlp, wide, nsf, ngboost, catboost, deep_ensemble, mc_dropout, linear]
    naval: {splits: 20, max_trials: 8, models: *regression}
    power: {splits: 20, max_trials: 8, models: *regression}
    protein: {splits: 5, max_splits: 2, max_trials: 8, models: *regression}
    wine: {splits: 20, models: *studied}
    yacht: {splits: 20, models: *studied}
    # Counts with categorical features, which have no published figures.
    bike: {splits: 5, models: &unsearched [ensemble, wide, catboost, linear]}
    abalone: {splits: 5, models: *unsearched}
    adult:
      splits: 1
      max_trials: 8
      models: &classification
        [ensemble, bayesian_mlp, wide, catboost, deep_ensemble, mc_dropout, linear]
    bank: {splits: 5, max_trials: 8, models: *classification}
    letter: {splits: 5, max_trials: 8, models: *classification}
    german: {splits: 5, models: *classification}
    miniboone:
      splits: 1
      max_trials: 8
      models: &density [nsf, maf, realnvp, nsf_fixed, zuko_nsf, gaussian_mixture]
    magic: {splits: 5, max_trials: 8, models: *density}
    parkinsons:
      splits: 5
      max_trials: 8
      models: [nsf, maf, realnvp, nsf_fixed, zuko_nsf, gaussian_mixture, maf_depth, nsf_depth]
    wine_white: {splits: 5, max_trials: 8, models: *density}

  # Every search has as many trials, each shorter than the final fit and of a similar cost.
  models:
    bayesian_mlp:
      params: {model: bayesian_mlp}
      max_splits: 5
      search:
        trials: 30
        params: {max_steps: 400}
        space:
          prior_sigma_1: {low: 0.1, high: 5.0, log: true}
          prior_sigma_2: {low: 0.001, high: 0.5, log: true, times: prior_sigma_1}
          prior_pi: {low: 0.1, high: 1.0}
          hidden_size: [32, 64, 128]
          learning_rate: {low: 0.002, high: 0.03, log: true}
    maf:
      params: {model: maf}
      max_splits: 5
      search: &affine_search
        trials: 30
        params: {max_steps: 250}
        space:
          n_blocks: {low: 2, high: 8, integer: true}
          hidden_size: [64, 128]
          learning_rate: {low: 0.002, high: 0.02, log: true}
    realnvp: {params: {model: realnvp}, max_splits: 5, search: *affine_search}
    nsf:
      params: {model: nsf}
      max_splits: 5
      search:
        trials: 30
        params: {max_steps: 250}
        space:
          n_blocks: {low: 1, high: 5, integer: true}
          hidden_size: [64, 128]
          learning_rate: {low: 0.002, high: 0.02, log: true}

    gaussian_mixture:
      method: experiments.methods.gaussian_mixture:GaussianMixture
    ngboost:
      method: experiments.methods.ngboost_trees:NGBoost
      max_splits: 5
    catboost:
      method: experiments.methods.catboost_trees:CatBoost
      max_splits: 5
    deep_ensemble:
      method: experiments.methods.networks:Networks
      params: {members: 5}
      max_splits: 5
      search:
        trials: 30
        params: {max_steps: 1000}
        space:
          hidden_size: [32, 64, 128]
          learning_rate: {low: 0.002, high: 0.03, log: true}
          weight_decay: {low: 0.0001, high: 1.0, log: true}
    mc_dropout:
      method: experiments.methods.networks:Networks
      max_splits: 5
      search:
        trials: 30
        params: {max_steps: 1000}
        space:
          dropout: {low: 0.005, high: 0.5, log: true}
          hidden_size: [32, 64, 128]
          learning_rate: {low: 0.002, high: 0.03, log: true}
          weight_decay: {low: 0.0001, high: 1.0, log: true}
    # Our spline flow and zuko's, at one size and step count.
    nsf_fixed:
      params: &fixed_flow {model: nsf, n_blocks: 3, hidden_size: 64, n_hidden: 1, max_steps: 1000}
    zuko_nsf:
      method: experiments.methods.zuko_nsf:ZukoNSF
      params: *fixed_flow

    # What does each part of the default model add?
    no_weight_uncertainty: {variant_of: ensemble, max_splits: 5, params: {weight_uncertainty: false}}
    one_member: {variant_of: ensemble, max_splits: 5, params: {n_members: 1}}
    no_embeddings: {variant_of: ensemble, max_splits: 5, params: {embedding: none}}
    gaussian_head: {variant_of: ensemble, max_splits: 5, params: {head: gaussian}}
    flow_head: {variant_of: ensemble, max_splits: 5, params: {head: spline}}

    # How much does the prior matter?
    prior_sigma_1:
      variant_of: bayesian_mlp
      max_splits: 5
      sweep: {prior_sigma_1: [0.03, 0.1, 0.3, 1.0, 3.0]}
    prior_sigma_2:
      variant_of: bayesian_mlp
      max_splits: 5
      params: {prior_pi: 0.5}
      sweep: {prior_sigma_2: [0.002, 0.02, 0.2]}
    prior_pi:
      variant_of: bayesian_mlp
      max_splits: 5
      sweep: {prior_pi: [0.1, 0.5, 0.8, 1.0]}

    # What does flow depth buy?
    maf_depth: {variant_of: maf, max_splits: 5, sweep: {n_blocks: [1, 2, 4, 8]}}
    nsf_depth: {variant_of: nsf, max_splits: 5, sweep: {n_blocks: [1, 2, 4, 8]}}
