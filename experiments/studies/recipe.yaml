# Which recipe should be the default? One Optuna search, whose trials are each a fit on all 30
# tuning tables, judged by the mean NLL on their validation rows. The 15 confirming tables have no
# say in it: their paired tests show whether the choice holds. Trial 0 is today's default.
experiment: priorflow-recipe
reference: default

datasets:
  diamond_prices: &tuning {splits: 1, models: [tuned, default, lightgbm, linear]}
  oocytes: *tuning
  grinnell_houses: *tuning
  hawks: *tuning
  birth_weights: *tuning
  pines: *tuning
  horse_prices: *tuning
  forbes: *tuning
  leaves: *tuning
  sat_scores: *tuning
  nitrogen_oxides: *tuning
  ozone: *tuning
  doctor_visits: *tuning
  exam_scores: *tuning
  survey_incomes: *tuning
  salaries: *tuning
  crime: *tuning
  hospital_deaths: *tuning
  infarctions: *tuning
  reinfections: *tuning
  gunnels: *tuning
  math_placement: *tuning
  crop_insurance: *tuning
  prenatal_care: *tuning
  votes_1992: *tuning
  personality: *tuning
  job_search: *tuning
  medical_school: *tuning
  heart_disease: *tuning
  crash_deaths: *tuning

  possums: &confirming {splits: 3, models: [tuned, default, lightgbm, linear]}
  trail_houses: *confirming
  child_scores: *confirming
  fruit_counts: *confirming
  galls: *confirming
  language_scores: *confirming
  immigration_views: *confirming
  film_ratings: *confirming
  frogs: *confirming
  intensive_care: *confirming
  recurrences: *confirming
  political_knowledge: *confirming
  pneumonia: *confirming
  legislators: *confirming
  virus_tests: *confirming

metrics:
  pinball: experiments.metrics:pinball

models:
  default: {}
  lightgbm: {method: "experiments.methods.lightgbm_trees:LightGBM"}
  linear: {method: "experiments.methods.linear:Linear"}
  tuned:
    search:
      trials: 40
      batch: 1
      judged_on:
        [diamond_prices, oocytes, grinnell_houses, hawks, birth_weights, pines, horse_prices,
         forbes, leaves, sat_scores, nitrogen_oxides, ozone, doctor_visits, exam_scores,
         survey_incomes, salaries, crime, hospital_deaths, infarctions, reinfections, gunnels,
         math_placement, crop_insurance, prenatal_care, votes_1992, personality, job_search,
         medical_school, heart_disease, crash_deaths]
      space:
        recipe.stack.weighing.prior_rows: {low: 0.1, high: 3.0, log: true}
        recipe.stack.weighing.smallest_weight: {low: 0.0, high: 0.1}
        recipe.stack.weighing.spread: {low: 0.3, high: 1.2}
        recipe.stack.noise.gain_sd: {low: 0.1, high: 1.0, log: true}
        recipe.stack.members.networks.learning_rate: {low: 0.005, high: 0.04, log: true}
        recipe.stack.members.networks.hidden_size: [32, 64, 128]
        recipe.stack.members.trees.learning_rate: {low: 0.02, high: 0.12, log: true}
        recipe.stack.members.trees.num_leaves: {low: 4, high: 48, integer: true, log: true}
        recipe.stack.members.linear.tie: {low: 0.3, high: 3.0, log: true}
