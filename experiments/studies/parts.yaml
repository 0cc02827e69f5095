# What is each part of the default worth on the tuning tables, and how far is it ahead of its peers?
experiment: priorflow-parts
reference: lightgbm

datasets:
  diamond_prices: &tuning
    splits: 2
    models: [default, fast, networks, lightgbm, linear,
             no_networks, no_trees, no_linear, no_forest, no_stacking, no_calibration]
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

metrics:
  pinball: experiments.metrics:pinball
  pit_coverage_90: experiments.metrics:pit_coverage_90

models:
  default: {}
  fast: {params: {preset: fast}}
  networks: {params: {members: [networks]}}
  lightgbm: {method: "experiments.methods.lightgbm_trees:LightGBM"}
  linear: {method: "experiments.methods.linear:Linear"}
  no_networks: &ablated
    {variant_of: default, method: "experiments.methods.ablated:Ablated", params: {without: networks}}
  no_trees: {<<: *ablated, params: {without: trees}}
  no_linear: {<<: *ablated, params: {without: linear}}
  no_forest: {<<: *ablated, params: {without: forest}}
  no_stacking: {<<: *ablated, params: {without: stacking}}
  no_calibration: {<<: *ablated, params: {without: calibration}}
