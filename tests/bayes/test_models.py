import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from bayes import BayesianModule, BayesianTabMlp, BayesianWide

SQUARES = nn.MSELoss(reduction="sum")
ACTIVATIONS = ["tanh", "relu", "leaky_relu", "gelu"]
optional_activations = st.sampled_from([None, *ACTIVATIONS])
tab_mlp_options = st.fixed_dictionaries(
    {
        "cat_embed_activation": optional_activations,
        "embed_continuous": st.booleans(),
        "cont_embed_activation": optional_activations,
        "use_cont_bias": st.booleans(),
        "cont_norm_layer": st.sampled_from([None, "layernorm"]),
        "mlp_hidden_dims": st.lists(st.integers(2, 5), max_size=2),
        "mlp_activation": st.sampled_from(ACTIVATIONS),
        "pred_dim": st.integers(1, 3),
    }
)


def tab_mlp(**options):
    defaults = {
        "cat_embed_input": [("home.city", 4, 3), ("job", 2, 2)],
        "continuous_cols": ["age", "pay"],
        "cont_embed_dim": 3,
        "mlp_hidden_dims": [8],
    }
    return BayesianTabMlp({"age": 0, "job": 1, "pay": 2, "home.city": 3}, **defaults | options)


def table(n_rows=6):
    X = torch.randn(n_rows, 4)
    X[:, 1], X[:, 3] = torch.randint(1, 3, (n_rows,)), torch.randint(1, 5, (n_rows,))
    return X


def seeded_samples(model, X, n_samples=12):
    return model.sample_predictions(X, n_samples, generator=torch.Generator().manual_seed(0))


MODELS = {
    "wide": (lambda: BayesianWide(9, 2), lambda n_rows: torch.randint(10, (n_rows, 3))),
    "mlp": (lambda: tab_mlp(pred_dim=2), table),
    "mlp with every part": (
        lambda: tab_mlp(
            pred_dim=2,
            cont_norm_layer="batchnorm",
            embed_continuous=True,
            use_cont_bias=True,
            cont_embed_dropout=0.5,
        ),
        table,
    ),
}
every_model = pytest.mark.parametrize(("make", "make_rows"), MODELS.values(), ids=MODELS)


def plain_tab_mlp(model, X, options):
    """The documented function of the posterior means, column by column."""

    def activate(x, argument):
        return getattr(functional, options[argument])(x) if options[argument] else x

    features = model.bayesian_cat_and_cont_embed
    city, job = features.categorical[0].table.mu[1:].split([12, 4])
    embedded = [city.view(4, 3)[X[:, 3].long() - 1], job.view(2, 2)[X[:, 1].long() - 1]]
    x = X[:, [0, 2]]
    if options["cont_norm_layer"]:
        x = functional.layer_norm(x, (2,))
    if options["embed_continuous"]:
        mu = features.continuous[bool(options["cont_norm_layer"])].mu
        x = x.unsqueeze(2) * mu[:, 0] + (mu[:, 1] if options["use_cont_bias"] else 0)
        x = activate(x, "cont_embed_activation").flatten(1)
    x = torch.cat([activate(torch.cat(embedded, 1), "cat_embed_activation"), x], 1)
    assert x.shape[1] == model.output_dim
    layers = model.bayesian_tab_mlp[::2]
    widths = [*options["mlp_hidden_dims"], options["pred_dim"]]
    assert [layer.out_features for layer in layers] == widths
    for i, layer in enumerate(layers):
        x = activate(x, "mlp_activation") if i else x
        x = functional.linear(x, layer.weight_mu, layer.bias_mu)
    return x


@given(tab_mlp_options)
def test_without_uncertainty_every_mode_computes_the_documented_function(options):
    model, X = tab_mlp(posterior_rho_init=-30.0, **options), table()
    expected = plain_tab_mlp(model, X, options)
    for output in (model(X), model.eval()(X), model.sample_predictions(X, 2)[1]):
        torch.testing.assert_close(output, expected)


@given(tab_mlp_options)
def test_the_likelihood_reaches_every_parameter(options):
    model = tab_mlp(posterior_mu_init=0.3, **options)
    model(table(20)).square().sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


def test_prior_and_posterior_arguments_reach_every_layer():
    options = {"prior_sigma_1": 2.0, "prior_sigma_2": 0.3, "prior_pi": 0.4}
    options |= {"posterior_mu_init": 5.0, "posterior_rho_init": -2.0}
    models = nn.ModuleList([tab_mlp(embed_continuous=True, **options), BayesianWide(4, **options)])
    layers = [layer for layer in models.modules() if isinstance(layer, BayesianModule)]
    assert len(layers) == 5
    for layer in layers:
        assert (layer.prior.sigma_1, layer.prior.sigma_2, layer.prior.pi) == (2.0, 0.3, 0.4)
        assert (layer.mu.median().round(), layer.rho.median().round()) == (5, -2)


def test_wide_is_a_linear_model_of_one_hot_columns():
    model, codes = BayesianWide(6, 2).eval(), torch.tensor([[1, 4], [3, 0], [2, 6]])
    nn.init.normal_(model.bias)
    one_hot = functional.one_hot(codes).sum(1)[:, 1:].float()
    expected = one_hot @ model.bayesian_wide_linear.mu[1:] + model.bias
    torch.testing.assert_close(model(codes.float()), expected)


def test_continuous_dropout_drops_in_training_only():
    model = tab_mlp(cat_embed_input=None, embed_continuous=True, cont_embed_dropout=0.5)
    features, X = model.bayesian_cat_and_cont_embed, table(500)
    assert (features(X) == 0).float().mean().item() == pytest.approx(0.5, abs=0.05)
    assert features.eval()(X).all()


def test_batch_norm_normalises_and_survives_a_single_row():
    features = tab_mlp(cont_norm_layer="batchnorm").bayesian_cat_and_cont_embed
    normalised = features(table(50) * torch.tensor([30, 1, 1, 1]))[:, -2:]
    torch.testing.assert_close(normalised.std(0, correction=0), torch.ones(2), atol=1e-3, rtol=0)
    before = copy.deepcopy(features.state_dict())
    assert features(table(1)).isfinite().all()
    torch.testing.assert_close(features.state_dict(), before, atol=0, rtol=0)


@every_model
@pytest.mark.parametrize("n_samples", [1, 13, 50])
def test_the_number_of_samples_is_the_one_asked_for(make, make_rows, n_samples):
    samples = make().sample_predictions(make_rows(4), n_samples)
    assert samples.shape == (n_samples, 4, 2)
    assert len(samples.unique(dim=0)) == n_samples


@every_model
@pytest.mark.parametrize("training", [True, False])
def test_prediction_changes_nothing(make, make_rows, training):
    model, X = make().train(training), make_rows(8)
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    seeded_samples(model, X)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(module.training == training for module in model.modules())


@every_model
def test_a_rows_samples_ignore_its_neighbours(make, make_rows):
    model, X = make(), make_rows(300)
    torch.testing.assert_close(seeded_samples(model, X)[:, -1:], seeded_samples(model, X[-1:]))


@every_model
def test_a_copy_or_a_reloaded_model_gives_the_same_numbers(make, make_rows):
    model, reloaded, X = make(), make(), make_rows(5)
    model.sample_elbo(X, torch.ones(5, 2), SQUARES, 1, 1)[1].backward()
    reloaded.load_state_dict(model.state_dict())
    for other in (copy.deepcopy(model), reloaded):
        assert torch.equal(seeded_samples(other, X), seeded_samples(model, X))


@every_model
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("n_rows", [0, 1, 3])
def test_results_follow_the_models_dtype_for_any_number_of_rows(make, make_rows, dtype, n_rows):
    model, X = make().to(dtype), make_rows(n_rows).double()
    outputs, loss = model.sample_elbo(X, torch.ones(n_rows, 2, dtype=dtype), SQUARES, 2, 1)
    loss.backward()
    samples = model.sample_predictions(X, 2)
    assert outputs.shape == samples.shape == (2, n_rows, 2)
    assert outputs.dtype == samples.dtype == loss.dtype == dtype
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("make", "make_rows"), [*MODELS.values(), (lambda: BayesianWide(30_000, 2), MODELS["wide"][1])]
)
def test_nothing_is_made_on_the_default_device(make, make_rows):
    model, X, y = make(), make_rows(20), torch.ones(20, 2)
    with torch.device("meta"):
        _, loss = model.sample_elbo(X, y, SQUARES, 1, 1)
        loss.backward()
        samples = model.sample_predictions(X, 2)
    assert loss.device == samples.device == X.device


@pytest.mark.parametrize("code", [3, -1, 1.5, math.nan, math.inf, 1e30])
@pytest.mark.parametrize("training", [True, False])
def test_a_bad_code_is_refused_with_its_column(code, training):
    X = table()
    X[2, 1] = code
    with pytest.raises(ValueError, match=r"column 'job' .* from 0 to 2"):
        tab_mlp().train(training)(X)
    with pytest.raises(ValueError, match=r"column 1 .* from 0 to 2"):
        BayesianWide(2).train(training)(torch.tensor([[1, 2], [1, code]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mlp_activation": "swish"}, "mlp_activation"),
        ({"cat_embed_activation": "swish"}, "cat_embed_activation"),
        ({"cont_embed_activation": "swish"}, "cont_embed_activation"),
        ({"cont_norm_layer": "groupnorm"}, "cont_norm_layer"),
        ({"cont_embed_dropout": 1.5}, "cont_embed_dropout"),
        ({"embed_continuous": True, "cont_embed_dim": None}, "cont_embed_dim"),
        ({"mlp_hidden_dims": [4, 0]}, r"mlp_hidden_dims\[1\]"),
        ({"continuous_cols": ["height"]}, "'height'"),
        ({"cat_embed_input": [("job", 2, 0)]}, "width of 'job'"),
        ({"cat_embed_input": None, "continuous_cols": []}, "at least one column"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        tab_mlp(**options)


@pytest.mark.parametrize("shape", [(4,), (2, 3), (2, 2, 4)])
def test_a_wrong_shape_is_named(shape):
    with pytest.raises(ValueError, match=r"\(rows, 4\)"):
        tab_mlp()(torch.ones(shape))


class CountValues(TorchDispatchMode):
    """Counts the values that torch's operations produce."""

    n_values = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not operation.is_view and not result.is_sparse:
            self.n_values += result.numel()
        return result


@pytest.mark.parametrize("sparse", [False, True])
def test_the_work_on_a_million_levels_follows_the_batch(sparse):
    model, codes = BayesianWide(10**6, sparse=sparse), torch.randint(10**6, (32, 3))
    with CountValues() as work:
        _, loss = model.sample_elbo(codes, torch.ones(32, 1), SQUARES, 1, 10)
        model.sample_predictions(codes, 10)
        if sparse:
            loss.backward()
    assert 0 < work.n_values < 300_000


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("sparse", [False, True])
def test_gradients_are_dense_unless_asked_otherwise(sparse, training):
    model = BayesianWide(30_000, sparse=sparse).train(training)
    _, loss = model.sample_elbo(torch.tensor([[7, 0]]), torch.ones(1, 1), SQUARES, 1, 10)
    for term in (loss, model.kl_divergence()):
        model.zero_grad()
        term.backward()
        assert {p.grad.is_sparse for p in model.parameters() if p.grad is not None} == {sparse}
