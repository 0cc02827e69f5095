# Does a posterior choose good rows? Each model starts from 20 mixtures of concrete, and asks for 20
# more after each fit. To learn (active learning), judge by the test scores. To find the strongest
# mixtures (a bandit), judge by `regret`.
experiment: priorflow-active

datasets:
  learning: {base: concrete, train_rows: [40, 80], splits: 3, models: [laplace, gaussian_process]}
  bandit:
    base: concrete
    train_rows: [40, 80]
    splits: 3
    models: [laplace_bandit, gaussian_process_bandit]

models:
  laplace: &laplace
    params: {model: bayesian_mlp, inference: laplace, preset: fast}
    acquire: &in_twenties {rule: random, start: 20, batch: 20}
    sweep: &to_learn {acquire.rule: [random, uncertainty, epistemic]}
  gaussian_process: &gaussian_process
    method: experiments.methods.gaussian_process:GaussianProcess
    acquire: *in_twenties
    sweep: *to_learn
  laplace_bandit: {<<: *laplace, sweep: &to_earn {acquire.rule: [random, greedy, thompson]}}
  gaussian_process_bandit: {<<: *gaussian_process, sweep: *to_earn}
