# What `make experiment` runs. docs/pipeline.md and docs/studies.md list every key.
seed: 0

datasets:
  # What do the prior, the posterior and the flow change, among the training rows and in a gap?
  concrete:
    splits: 3
    models: [prior, inference, flow, ensemble, lightgbm, linear, bayesian_mlp,
             bayesian_mlp_unsearched, bayesian_mlp_equal_steps]
  concrete_gap:
    base: concrete
    split: gap
    splits: 3
    models: [prior, inference, flow, ensemble, lightgbm, linear]
  german:
    splits: 2
    models: [ensemble, lightgbm, wide, linear]
  wine_white:
    splits: 2
    models: [maf, realnvp, gaussian_mixture]
  # A file of your own joins like this:
  # houses:
  #   path: houses.csv
  #   target: price
  #   order_by: sold_on
  #   models: [ensemble, bayesian_mlp, linear]

# Scores beyond each task's own: a function, and the tasks that it suits if not regression.
metrics:
  pinball_90: experiments.metrics:pinball_90
  pit_coverage_90: experiments.metrics:pit_coverage_90
  auc: {function: "experiments.metrics:auc", tasks: [classification]}
  detection_auc: {function: "experiments.whole_rows:detection_auc", tasks: [density]}

# `params` override a method's defaults. Without `method`, they go to priorflow's estimator.
models:
  prior:
    params: {model: bayesian_mlp}
    sweep: {prior_sigma_1: [0.3, 1.0, 3.0], prior_pi: [0.5, 1.0]}
  inference:
    params: {model: bayesian_mlp, preset: fast}
    sweep: {inference: [variational, laplace, ensemble, sampling]}
  flow:
    params: {model: nsf, max_steps: 300, learning_rate: 0.008}
    sweep: {n_blocks: [1, 3]}
  ensemble: {}
  networks:
    params: {members: [networks]}
  lightgbm:
    method: experiments.methods.lightgbm_trees:LightGBM
  linear:
    method: experiments.methods.linear:Linear
  wide:
    params: {model: wide}
  bayesian_mlp:
    params: {model: bayesian_mlp}
    max_splits: 2
    search:
      trials: 20
      batch: 2
      folds: 1  # this keeps the run quick
      space: &prior_and_training
        prior_sigma_1: {low: 0.03, high: 3.0, log: true}
        prior_sigma_2: {low: 0.002, high: 0.5, log: true, times: prior_sigma_1}
        prior_pi: {low: 0.25, high: 1.0}
        kl_weight: {low: 0.01, high: 1.0, log: true}
        learning_rate: {low: 0.006, high: 0.03, log: true}
        max_steps: [750, 1000]
        head: {choices: [gaussian, mixture], tasks: [regression]}
  bayesian_mlp_unsearched: {variant_of: bayesian_mlp, max_splits: 2}
  bayesian_mlp_equal_steps: {variant_of: bayesian_mlp, inherit: [max_steps], max_splits: 2}
  nsf:
    params: {model: nsf}
    search:
      trials: 20
      batch: 2
      folds: 1
      space: &depth_and_training
        n_blocks: {low: 1, high: 3, integer: true}
        n_hidden: {low: 1, high: 3, integer: true}
        hidden_size: [32, 64, 96]
        dropout: {low: 0.001, high: 0.2, log: true, tasks: [regression]}
        learning_rate: {low: 0.003, high: 0.012, log: true}
        max_steps: [500]
  nsf_unsearched: {variant_of: nsf}
  maf:
    params: {model: maf, max_steps: 400}
  realnvp:
    params: {model: realnvp, max_steps: 400}
  gaussian_mixture:
    method: experiments.methods.gaussian_mixture:GaussianMixture
    params: {max_components: 12}

# What `make benchmark` runs. Its models replace those of the same name above. It is sized for about
# five CPU-hours: with more, raise `max_splits` and `max_trials`, and finished work is reused.
benchmark:
  datasets:
    concrete:
      splits: 10
      max_splits: 4
      max_trials: 8
      models: [ensemble, networks, lightgbm, lightgbm_quantiles, boosted_mixture, tabm,
               deep_ensemble, mc_dropout, catboost, ngboost, gaussian_process, linear, inference,
               bayesian_mlp, bayesian_mlp_unsearched, bayesian_mlp_equal_steps,
               nsf, nsf_unsearched, nsf_equal_steps,
               no_networks, no_trees, no_linear, no_forest, no_stacking, no_calibration,
               no_weight_uncertainty, no_embeddings, prior, flow]
    energy:
      splits: 10
      max_splits: 4
      max_trials: 8
      models: [ensemble, networks, lightgbm, lightgbm_quantiles, boosted_mixture, tabm,
               deep_ensemble, mc_dropout, catboost, ngboost, gaussian_process, linear, inference,
               bayesian_mlp, bayesian_mlp_unsearched, bayesian_mlp_equal_steps,
               nsf, nsf_unsearched, nsf_equal_steps]
    wine: &small
      splits: 10
      max_splits: 3
      max_trials: 8
      models: [ensemble, networks, lightgbm, lightgbm_quantiles, boosted_mixture, tabm,
               deep_ensemble, mc_dropout, catboost, ngboost, gaussian_process, linear, inference]
    yacht: *small
    kin8nm: &large
      splits: 5
      max_splits: 2
      max_trials: 4
      models: &for_large
        [ensemble, networks, lightgbm, lightgbm_quantiles, boosted_mixture, tabm, deep_ensemble,
         linear]
    naval: *large
    power: *large
    protein: {splits: 2, max_splits: 1, max_trials: 4, models: *for_large}
    # Counts with categorical features, which have no published figures.
    abalone: {splits: 3, max_trials: 4, models: *for_large}
    bike:
      splits: 1
      max_trials: 4
      models: [ensemble, networks, lightgbm, lightgbm_quantiles, boosted_mixture, tabm,
               deep_ensemble, linear, no_networks, no_trees, no_linear, no_stacking,
               no_calibration, no_weight_uncertainty]
    german:
      splits: 5
      max_trials: 8
      models: [ensemble, networks, lightgbm, tabm, deep_ensemble, catboost, linear,
               no_networks, no_trees, no_linear, no_forest, no_stacking, no_calibration,
               no_weight_uncertainty]
    adult: &large_classes
      splits: 1
      max_trials: 4
      models: [ensemble, networks, lightgbm, tabm, deep_ensemble, linear]
    letter: *large_classes
    bank:
      splits: 1
      max_trials: 4
      models: [ensemble, networks, lightgbm, tabm, deep_ensemble, linear, no_networks, no_trees,
               no_linear, no_stacking, no_calibration, no_weight_uncertainty]
    miniboone:
      splits: 1
      models: &densities [density, spline_flow, maf, realnvp, nsf_fixed, zuko_nsf, gaussian_mixture,
                          gaussian_copula, adversarial_forest]
    magic: {splits: 2, models: *densities}
    wine_white: {splits: 2, models: *densities}
    parkinsons:
      splits: 2
      models: [density, spline_flow, maf, realnvp, nsf_fixed, zuko_nsf, gaussian_mixture,
               gaussian_copula, adversarial_forest, maf_depth]
    # Off the training rows, and with few of them. Nothing is searched: validation rows that are
    # like the training rows say little about these. The gaps are those of every column.
    concrete_gap:
      base: concrete
      split: gap
      splits: 8
      models: [ensemble, no_weight_uncertainty, inference, plain_lightgbm, plain_deep_ensemble,
               plain_gaussian_process, plain_linear, prior, flow]
    energy_gap: &shifted
      base: energy
      split: gap
      splits: 8
      models: [ensemble, no_weight_uncertainty, inference, plain_lightgbm, plain_deep_ensemble,
               plain_gaussian_process, plain_linear]
    yacht_gap: {<<: *shifted, base: yacht, splits: 6}
    concrete_tail: {<<: *shifted, base: concrete, split: tail, splits: 2}
    energy_tail: {<<: *shifted, base: energy, split: tail, splits: 2}
    yacht_tail: {<<: *shifted, base: yacht, split: tail, splits: 2}
    concrete_cluster: {<<: *shifted, base: concrete, split: cluster, splits: 2}
    energy_cluster: {<<: *shifted, base: energy, split: cluster, splits: 2}
    yacht_cluster: {<<: *shifted, base: yacht, split: cluster, splits: 2}
    concrete_rows: {<<: *shifted, base: concrete, split: random, train_rows: [30, 100, 300], splits: 3}
    power_rows: {<<: *shifted, base: power, split: random, train_rows: [30, 100, 300], splits: 3}
    # Everyday tables that had no part in any choice of the design or the defaults.
    first_year_grades: &untouched
      splits: 3
      max_trials: 4
      models: [ensemble, lightgbm, tabm, catboost, linear]
    viral_loads: *untouched
    liver_enzymes: *untouched
    mouse_weights: *untouched
    maize_yields: *untouched
    rainfall: {<<: *untouched, splits: 1}
    pancreatitis: *untouched
    drug_relapses: *untouched
    # Left out unless their files are in the mirror.
    arena_concrete: &arena {splits: 1, models: [ensemble, fast, best]}
    arena_airfoil: *arena
    arena_fish: *arena
    arena_insurance: *arena
    arena_wine: *arena
    arena_credit: *arena
    arena_diabetes: *arena
    arena_maternal: *arena
    arena_splice: *arena
    arena_blood: *arena
    arena_churn: *arena
    arena_qsar: *arena
    arena_protein: *arena
    arena_diamonds: *arena
    arena_bank: *arena

  metrics:
    imputation_error: {function: "experiments.whole_rows:imputation_error", tasks: [density]}

  # Every peer of a table with a target pools five folds, is recalibrated on their held-out rows,
  # and has as many trials as `bayesian_mlp` and `nsf`.
  models:
    fast: {params: {preset: fast}}
    best: {params: {preset: best}}
    networks: {params: {members: [networks]}, max_splits: 5}
    bayesian_mlp:
      params: {model: bayesian_mlp}
      folds: 5
      max_splits: 3
      search:
        trials: 30
        batch: 1
        space: {<<: *prior_and_training, max_steps: [1000, 1500, 2000]}
    bayesian_mlp_unsearched: {variant_of: bayesian_mlp, max_splits: 3}
    bayesian_mlp_equal_steps: {variant_of: bayesian_mlp, inherit: [max_steps], max_splits: 3}
    nsf:
      params: {model: nsf}
      folds: 5
      max_splits: 3
      search:
        trials: 30
        batch: 1
        space: {<<: *depth_and_training, max_steps: [750, 1000, 1500]}
    nsf_unsearched: {variant_of: nsf, max_splits: 3}
    nsf_equal_steps: {variant_of: nsf, inherit: [max_steps], max_splits: 3}
    lightgbm:
      method: experiments.methods.lightgbm_trees:LightGBM
      folds: 5
      max_splits: 5
      search:
        trials: 30
        batch: 1
        space:
          learning_rate: {low: 0.03, high: 0.15, log: true}
          num_leaves: {low: 4, high: 96, integer: true, log: true}
          min_data_in_leaf: {low: 2, high: 40, integer: true, log: true}
          feature_fraction: {low: 0.4, high: 1.0}
          extra_trees: [false, true]
    linear: {method: "experiments.methods.linear:Linear", folds: 5, max_splits: 5}
    lightgbm_quantiles:
      method: experiments.methods.lightgbm_quantiles:LightGBMQuantiles
      folds: 5
      max_splits: 5
      search:
        trials: 30
        batch: 1
        space:
          learning_rate: {low: 0.05, high: 0.2, log: true}
          num_leaves: {low: 4, high: 96, integer: true, log: true}
          min_data_in_leaf: {low: 2, high: 40, integer: true, log: true}
          feature_fraction: {low: 0.4, high: 1.0}
    boosted_mixture:
      method: experiments.methods.boosted_mixture:BoostedMixture
      folds: 5
      max_splits: 5
      search:
        trials: 30
        batch: 1
        space:
          components: [2, 3]
          sd_rate: {low: 0.15, high: 1.0, log: true}
          learning_rate: {low: 0.05, high: 0.2, log: true}
          num_leaves: {low: 4, high: 64, integer: true, log: true}
          min_data_in_leaf: {low: 4, high: 40, integer: true, log: true}
          feature_fraction: {low: 0.4, high: 1.0}
    catboost:
      method: experiments.methods.catboost_trees:CatBoost
      params: {learning_rate: 0.06, max_trees: 800, patience: 40}
      folds: 5
      max_splits: 5
      search:
        trials: 30
        batch: 1
        space:
          learning_rate: {low: 0.03, high: 0.2, log: true}
          depth: {low: 2, high: 7, integer: true}
    ngboost:
      method: experiments.methods.ngboost_trees:NGBoost
      params: {learning_rate: 0.06, max_trees: 400, patience: 20}
      folds: 5
      max_splits: 5
      search:
        trials: 30
        batch: 1
        space:
          learning_rate: {low: 0.03, high: 0.15, log: true}
          depth: {low: 2, high: 6, integer: true}
    tabm:
      method: experiments.methods.tabm_network:TabM
      folds: 5
      max_splits: 5
      search:
        trials: 30
        batch: 1
        space:
          hidden_size: [64, 96]
          n_bins: {low: 4, high: 96, integer: true, log: true}
          dropout: [0.0, 0.0, 0.15]
          learning_rate: {low: 0.003, high: 0.03, log: true}
          weight_decay: {low: 0.0001, high: 0.3, log: true}
    deep_ensemble:
      method: experiments.methods.networks:Networks
      params: {members: 3, max_steps: 2500}  # in each of the five folds
      folds: 5
      max_splits: 5
      search:
        trials: 30
        batch: 1
        space:
          hidden_size: [32, 64, 128]
          n_layers: [2, 3]
          learning_rate: {low: 0.003, high: 0.03, log: true}
          weight_decay: {low: 0.001, high: 1.0, log: true}
    mc_dropout:
      method: experiments.methods.networks:Networks
      params: {dropout: 0.05, draws: 20, max_steps: 2500}
      folds: 5
      max_splits: 5
      search:
        trials: 30
        batch: 1
        space:
          dropout: {low: 0.005, high: 0.3, log: true}
          hidden_size: [32, 64, 128]
          learning_rate: {low: 0.003, high: 0.03, log: true}
          weight_decay: {low: 0.001, high: 1.0, log: true}
    gaussian_process:
      method: experiments.methods.gaussian_process:GaussianProcess
      folds: 5
      max_splits: 5

    # The same peers without a search, for the splits that are not random.
    plain_lightgbm: {method: "experiments.methods.lightgbm_trees:LightGBM", folds: 5}
    plain_deep_ensemble:
      method: experiments.methods.networks:Networks
      params: {members: 3, max_steps: 2500}
      folds: 5
    plain_gaussian_process: {method: "experiments.methods.gaussian_process:GaussianProcess", folds: 5}
    plain_linear: {method: "experiments.methods.linear:Linear", folds: 5}

    # Densities: nothing is searched, and every flow has the same rows.
    density: {}
    gaussian_copula: {method: "experiments.methods.gaussian_copula:GaussianCopula"}
    adversarial_forest: {method: "experiments.methods.adversarial_forest:AdversarialForest"}
    spline_flow: {params: {model: nsf}}
    maf: {params: {model: maf}}
    realnvp: {params: {model: realnvp}}
    gaussian_mixture:
      method: experiments.methods.gaussian_mixture:GaussianMixture
      params: {max_components: 48}
    # Our spline flow and zuko's, at one size and step count.
    nsf_fixed:
      params: &fixed_flow {model: nsf, n_blocks: 3, hidden_size: 64, n_hidden: 1, max_steps: 1000}
    zuko_nsf:
      method: experiments.methods.zuko_nsf:ZukoNSF
      params: *fixed_flow

    # What does each part of the default model add?
    no_networks: &ablated
      variant_of: ensemble
      method: experiments.methods.ablated:Ablated
      max_splits: 5
      params: {without: networks}
    no_trees: {<<: *ablated, params: {without: trees}}
    no_linear: {<<: *ablated, params: {without: linear}}
    no_forest: {<<: *ablated, params: {without: forest}}
    no_stacking: {<<: *ablated, params: {without: stacking}}
    no_calibration: {<<: *ablated, params: {without: calibration}}
    no_weight_uncertainty: {variant_of: ensemble, max_splits: 8, params: {weight_uncertainty: false}}
    no_embeddings: {variant_of: ensemble, max_splits: 5, params: {embedding: none}}

    # How much do the prior, the posterior and a flow's depth matter? One plain fit for each value.
    prior:
      params: {model: bayesian_mlp}
      max_splits: 4
      sweep: {prior_sigma_1: [0.1, 0.3, 1.0, 3.0], prior_pi: [0.25, 0.5, 1.0]}
    inference:
      params: {model: bayesian_mlp}
      max_splits: 8
      sweep: {inference: [variational, laplace, ensemble, sampling]}
    flow: {params: {model: nsf}, max_splits: 4, sweep: {n_blocks: [1, 2, 4]}}
    maf_depth: {variant_of: maf, sweep: {n_blocks: [1, 2, 4, 8]}}
