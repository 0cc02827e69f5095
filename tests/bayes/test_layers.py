import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn
from torch.func import functional_call
from torch.nn import functional

from bayes import BayesianEmbedding, BayesianLinear, fixed_draw
from bayes.noise import keyed_noise, row_noise

sizes = st.integers(1, 4)
members = st.sampled_from([None, 1, 3])


def draw(layer, x, n_draws=None, seed=0):
    with torch.no_grad(), fixed_draw(layer, n_draws, generator=torch.Generator().manual_seed(seed)):
        return layer(x)


def is_standard_normal(values):
    return stats.kstest(values.detach().flatten(), "norm").pvalue > 1e-3


def largest_correlation(columns):
    return torch.corrcoef(columns.T).fill_diagonal_(0).abs().max()


@given(sizes, sizes, st.booleans(), st.lists(st.integers(0, 3), max_size=3))
def test_eval_mode_is_an_ordinary_linear_layer(n_in, n_out, use_bias, leading):
    layer, x = BayesianLinear(n_in, n_out, use_bias), torch.randn(*leading, n_in)
    assert layer(x).shape == (*leading, n_out)
    expected = functional.linear(x, layer.weight_mu, layer.bias_mu)
    torch.testing.assert_close(layer.eval()(x), expected)


@given(sizes, sizes, st.booleans(), members)
def test_training_gradients_match_finite_differences(n_in, n_out, use_bias, n_members):
    layer = BayesianLinear(n_in, n_out, use_bias, posterior_rho_init=0.0, n_members=n_members)
    layer.double()

    def same_noise(x, mu, rho):
        torch.default_generator.manual_seed(1)
        return functional_call(layer, {"mu": mu, "rho": rho}, x)

    x = torch.randn(3, n_in, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(same_noise, (x, layer.mu, layer.rho), fast_mode=True)


@pytest.mark.parametrize("n_out", [3, 20])
def test_training_and_draws_follow_the_law_of_sampled_weights(n_out):
    layer, x = BayesianLinear(4, n_out, posterior_rho_init=-1.0), torch.randn(1, 4)
    mean = functional.linear(x, layer.weight_mu, layer.bias_mu)
    sigmas = functional.softplus(layer.weight_rho), functional.softplus(layer.bias_rho)
    sd = functional.linear(x**2, sigmas[0] ** 2, sigmas[1] ** 2).sqrt()
    for outputs in (layer(x.expand(4000, -1)), draw(layer, x, 4000)[:, 0]):
        assert is_standard_normal(((outputs - mean) / sd)[:, :3])
        assert largest_correlation(outputs) < 0.07


def test_a_zero_input_without_bias_has_finite_gradients():
    layer, x = BayesianLinear(2, 2, use_bias=False), torch.zeros(3, 2, requires_grad=True)
    layer(x).sum().backward()
    assert all(values.grad.isfinite().all() for values in (x, layer.mu, layer.rho))


def test_training_works_under_autocast():
    network = nn.Sequential(BayesianLinear(3, 4), nn.Tanh(), BayesianLinear(4, 1))
    x = torch.randn(5, 3)
    with torch.autocast("cpu"):
        output = network(x)
    output.sum().backward()
    torch.testing.assert_close(output.float(), network.eval()(x), atol=0.03, rtol=0)
    assert network[0].mu.grad.abs().sum() > 0


def test_initial_parameters():
    layer = BayesianLinear(400, 10, posterior_mu_init=2.0, posterior_rho_init=-3.0)
    assert is_standard_normal((layer.mu - 2) / 0.1)
    assert is_standard_normal((layer.rho + 3) / 0.1)
    assert is_standard_normal(BayesianLinear(400, 10, fan_in_init=True).mu * 20)


def test_a_member_can_be_sliced_out_of_the_state_dict():
    def make(n_members):
        options = {"prior_pi": 1.0, "n_members": n_members}
        return nn.Sequential(BayesianEmbedding(5, 2, 0, **options), BayesianLinear(2, 3, **options))

    ensemble, single, codes = make(3).eval(), make(None).eval(), torch.randint(5, (3, 7))
    single.load_state_dict({name: value[1] for name, value in ensemble.state_dict().items()})
    torch.testing.assert_close(ensemble(codes)[1], single(codes[1]))
    torch.testing.assert_close(ensemble(codes[1])[1], single(codes[1]))
    for whole, part in zip(ensemble, single, strict=True):
        torch.testing.assert_close(whole.kl_divergence()[1], part.kl_divergence())


def test_members_have_independent_noise():
    linear = BayesianLinear(1, 1, posterior_rho_init=0.0, n_members=3)
    table = BayesianEmbedding(2, 1, posterior_rho_init=0.0, n_members=3)
    for layer, x in ((linear, torch.ones(3000, 1)), (table, torch.ones(3000))):
        assert largest_correlation(layer(x).squeeze().T) < 0.07
        assert largest_correlation(draw(layer, x[:1], 3000).squeeze()) < 0.07


@given(st.integers(2, 40), sizes, members, st.sampled_from([None, 2]), st.sampled_from([None, 0]))
def test_a_drawn_row_ignores_the_other_rows(n_embed, embed_dim, n_members, n_draws, padding_idx):
    options = {"posterior_rho_init": 0.0, "n_members": n_members}
    network = nn.Sequential(
        BayesianEmbedding(n_embed, embed_dim, padding_idx, **options),
        BayesianLinear(embed_dim, 2, **options),
    )
    codes, rows = torch.randint(n_embed, (*network[0].members, 30)), [17, 2]
    together, alone = draw(network, codes, n_draws), draw(network, codes[..., rows], n_draws)
    torch.testing.assert_close(together[..., rows, :], alone)
    assert not torch.allclose(together, draw(network, codes, n_draws, seed=1))


def test_fixed_draws_nest_and_survive_an_error():
    network, x = nn.Sequential(BayesianLinear(2, 2), nn.Dropout().eval()), torch.randn(3, 2)
    with fixed_draw(network):
        outer = network(x)
        with pytest.raises(ValueError, match="shape"), fixed_draw(network):
            network(torch.randn(3, 5))
        assert torch.equal(network(x), outer)
    assert [module.training for module in network.modules()] == [True, True, False]
    assert not torch.equal(network(x), network(x))


def test_embedding_draws_follow_the_posterior_and_the_prior_for_unseen_codes():
    table = BayesianEmbedding(9, 2, 0, prior_sigma_1=3.0, prior_pi=1.0, posterior_rho_init=-1.0)
    codes = torch.tensor([[4, 5, 0, 0]])
    mean = torch.cat([table.mu[4:6], torch.zeros(2, 2)])
    sd = torch.cat([table.sigma[4:6], torch.full((2, 2), 3.0)])
    for outputs in (table(codes.expand(3000, -1)), draw(table, codes, 3000)[:, 0]):
        assert is_standard_normal((outputs - mean) / sd)
        assert largest_correlation(outputs.flatten(1)) < 0.07


def test_the_padding_row_learns_nothing():
    table = BayesianEmbedding(3, 2, padding_idx=1, padding_sigma=0.0, posterior_mu_init=1.0)
    output = table(torch.tensor([0, 1, 2]))
    (output.sum() + table.kl_divergence()).backward()
    for values in (output, table.mu.grad, table.rho.grad):
        assert values.count_nonzero(1).tolist() == [2, 0, 2]


def test_keyed_noise_is_independent_for_neighbouring_keys_and_counters():
    noise = keyed_noise(torch.arange(5000).unsqueeze(1), torch.arange(20), torch.float64)
    assert is_standard_normal(noise)
    assert largest_correlation(noise) < 0.06
    assert largest_correlation(noise**2) < 0.06


@given(st.integers(1, 30), st.integers(1, 30))
def test_row_noise_repeats_no_value_in_a_row_or_column(n_rows, width):
    noise = row_noise(torch.empty(2, n_rows, width, dtype=torch.float64))
    assert all(len(row.unique()) == 2 * width for row in noise.unbind(1))
    assert all(len(column.unique()) == 2 * n_rows for column in noise.unbind(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BayesianLinear(0, 2), "in_features"),
        (lambda: BayesianLinear(2, 2, n_members=0), "n_members"),
        (lambda: BayesianLinear(2, 2)(torch.ones(4, 3)), r"\(\.\.\., 2\), got \(4, 3\)"),
        (lambda: BayesianLinear(2, 2, n_members=3)(torch.ones(2, 4, 2)), r"\(3, rows, 2\)"),
        (lambda: BayesianEmbedding(3, 2.5), "embed_dim"),
        (lambda: BayesianEmbedding(3, 2, padding_idx=3), "padding_idx"),
        (lambda: BayesianEmbedding(3, 2, padding_sigma=-1), "padding_sigma"),
        (lambda: BayesianEmbedding(3, 2, sparse=True, n_members=2), "sparse"),
        (lambda: BayesianEmbedding(3, 2, n_members=3)(torch.ones(2, 4)), r"\(3, rows"),
        (lambda: BayesianEmbedding(3, 2)(torch.tensor([3])), "code 3.*0 to 2"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
