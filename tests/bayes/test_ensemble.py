import numpy as np
import pytest
import torch

from bayes import (
    BayesianEnsemble,
    Member,
    ScaleMixturePrior,
    fixed_draw,
    kl_divergence,
    quantile_knots,
)
from bayes.numeric import PiecewiseEmbedding, embed_on_lines

MEMBERS = [Member(frequency=0.5), Member(frequency=0, piecewise=1.0, dropout=0.2), Member()]


@pytest.fixture
def case():
    torch.manual_seed(0)
    numbers, codes = torch.randn(20, 2).double(), torch.randint(4, (20, 1))
    knots = quantile_knots(numbers, 6)
    ensemble = BayesianEnsemble(MEMBERS, n_numbers=2, n_levels=[3], hidden_dims=[8], knots=knots)
    return ensemble.double(), numbers, codes


def test_a_members_loss_reaches_no_other_member(case):
    ensemble, numbers, codes = case
    (ensemble(numbers, codes)[1].sum() + kl_divergence(ensemble)[1]).backward()
    assert all(not p.grad[[0, 2]].any() for p in ensemble.parameters())
    assert all(layer.mu.grad[1].any() for layer in ensemble.layers)


def test_a_row_does_not_depend_on_its_neighbours_under_a_fixed_draw(case):
    ensemble, numbers, codes = case
    with fixed_draw(ensemble, 5):
        whole, part = ensemble(numbers, codes), ensemble(numbers[7:9], codes[7:9])
    assert whole.shape == (5, 3, 20, 1)
    assert whole.std(0).min() > 0
    torch.testing.assert_close(whole[:, :, 7:9], part)


def test_piecewise_embedding_is_numpys_interpolation():
    torch.manual_seed(0)
    knots = torch.tensor([[-1.0, 0.0, 0.5, 2.0], [0.0, 1.0, 1.0, 1.0]])
    embedding = PiecewiseEmbedding(knots, 1, 1, ScaleMixturePrior()).eval()
    embedding.mu.data.normal_()
    x = torch.linspace(-3, 3, 25).expand(1, 2, -1).contiguous()
    places = embedding.places(x[0].T).T[None]
    embedded = embed_on_lines(embedding.mu, places, torch.ones(1))[0].detach()[0, :, 0]
    heights = embedding.mu.detach()[0, :, 0]
    for column, n_knots in enumerate([4, 2]):
        expected = np.interp(x[0, column], knots[column, :n_knots], heights[column, :n_knots])
        np.testing.assert_allclose(embedded[column], expected, atol=1e-6)


def test_knots_are_not_spent_on_one_common_value():
    x = torch.cat([torch.zeros(9000), torch.arange(1.0, 1001)]).unsqueeze(1)
    assert (quantile_knots(x, 32) > 0).sum() >= 28


def test_it_follows_the_device_of_its_parameters():
    knots = torch.arange(4.0).expand(2, -1)
    ensemble = BayesianEnsemble(MEMBERS, n_numbers=2, knots=knots).to("meta")
    assert ensemble(torch.empty(5, 2, device="meta")).device.type == "meta"


def test_bad_arguments_are_named(case):
    ensemble, numbers, codes = case
    with pytest.raises(ValueError, match="knots"):
        BayesianEnsemble(MEMBERS, n_numbers=2)
    with pytest.raises(ValueError, match="code 4"):
        ensemble(numbers, torch.full_like(codes, 4))
    with pytest.raises(ValueError, match="dropout"):
        Member(dropout=1.0)
