# Which kind of trial picks a good setting: a short one, a whole one, or whole ones on three folds?
# The three searches try the same random settings, since each is one batch.
experiment: priorflow-judges
reference: unsearched

datasets:
  diamond_prices: &small {splits: 3, models: [unsearched, short, whole, three_folds]}
  grinnell_houses: *small
  hawks: *small
  nitrogen_oxides: *small

models:
  unsearched: {params: {model: bayesian_mlp}}
  whole:
    params: {model: bayesian_mlp}
    search: &search
      trials: 8
      batch: 8
      folds: 1
      space:
        prior_sigma_1: {low: 0.1, high: 5.0, log: true}
        prior_sigma_2: {low: 0.001, high: 0.5, log: true, times: prior_sigma_1}
        prior_pi: {low: 0.1, high: 1.0}
        hidden_size: [32, 64, 128]
        learning_rate: {low: 0.002, high: 0.03, log: true}
  short: {params: {model: bayesian_mlp}, search: {<<: *search, params: {max_steps: 300}}}
  three_folds: {params: {model: bayesian_mlp}, search: {<<: *search, folds: 3}}
