# Each stage fans its (data set, model, split) cells out to workers and caches them, so a stage that
# runs again computes only the cells whose data, settings or code changed. Outputs persist so that
# a failed stage leaves the earlier ones in place.
vars:
  # The checkout's .venv is used if there is one, activated or not. PYTHONPATH is relative, so that
  # a queued experiment runs its own snapshot of the code. `env` is for shells such as tcsh.
  - run: >-
      env PATH="$DVC_ROOT/.venv/bin:$PATH"
      PYTHONPATH=packages/flows/src:packages/bayes/src:packages/priorflow/src
      python -m experiments

stages:
  prepare:
    cmd: ${run} prepare
    # It records a fingerprint of the code that each method runs, so the later stages follow the
    # packages through its output. The deps after `experiments` are the files of your own that
    # params.yaml names: `python -m experiments link` keeps them up to date.
    deps:
      - data
      - packages/flows/src
      - packages/bayes/src
      - packages/priorflow/src
      - experiments
    params:
      - params.yaml:
    outs:
      - outputs/prepare: {persist: true}

  search:
    cmd: ${run} search
    deps:
      - outputs/prepare
      - experiments/stages/search.py
      - experiments/tuning.py
    params: [seed, datasets, models]
    outs:
      - outputs/search: {persist: true}

  train:
    cmd: ${run} train
    deps:
      - outputs/prepare
      - outputs/search
      - experiments/stages/train.py
    params: [seed, datasets, models]
    outs:
      - outputs/train: {persist: true}

  evaluate:
    cmd: ${run} evaluate
    deps:
      - outputs/prepare
      - outputs/train
      - experiments/stages/evaluate.py
    outs:
      - outputs/evaluate: {persist: true}

  report:
    cmd: ${run} report
    deps:
      - outputs/prepare
      - experiments/stages/report.py
      - experiments/reporting
      - experiments/tracking
      - outputs/search
      - outputs/train
      - outputs/evaluate
    params:
      - params.yaml:
    outs:
      - outputs/report: {persist: true}

metrics:
  - outputs/report/metrics.json

plots:
  - outputs/report/comparison.png
  - outputs/report/figures
  - learning curves:
      template: experiments/reporting/curves.vega.json
      x: step
      y:
        outputs/report/curves.csv: validation_loss
