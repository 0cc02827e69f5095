"""The Bayesian multilayer perceptron for tables."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

from torch import Tensor, nn

from bayes.checks import check_counts
from bayes.elbo import BaseBayesianModel
from bayes.features import BatchNorm, CategoricalEmbeddings, ContinuousEmbeddings, TableFeatures
from bayes.linear import BayesianLinear

_Makers = Mapping[str, Callable[..., nn.Module]]
_ACTIVATIONS: _Makers = {
    "tanh": nn.Tanh,
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": partial(nn.LeakyReLU, inplace=True),
    "gelu": nn.GELU,
}
_NORMS: _Makers = {"batchnorm": BatchNorm, "layernorm": nn.LayerNorm}


class BayesianTabMlp(BaseBayesianModel):
    """Embeddings of categorical and continuous columns, followed by a Bayesian MLP.

    It maps (B, columns) to (B, pred_dim), with no final activation.

    Args:
        column_idx: the position of each column, by name.
        cat_embed_input: `(name, number of values, embedding width)` for each categorical column.
            Codes run from 1; 0 is an unseen value, which has the prior's spread.
        cat_embed_activation, cont_embed_activation, mlp_activation: `tanh`, `relu`, `leaky_relu`
            or `gelu`.
        continuous_cols: the names of the continuous columns.
        cont_norm_layer: `batchnorm` or `layernorm`, applied to the continuous columns.
        embed_continuous: embed each continuous value x as `x·weight`, of width `cont_embed_dim`.
            Only then do `use_cont_bias`, `cont_embed_activation` and `cont_embed_dropout` apply,
            in that order.
        mlp_hidden_dims: the hidden layers' widths; empty for a linear model.
        prior_sigma_1, prior_sigma_2, prior_pi: see `ScaleMixturePrior`.
        posterior_mu_init, posterior_rho_init: where `mu` and `rho` start, give or take 0.1.
        fan_in_init: scale the MLP's first means by each layer's width, as `BayesianLinear` does.
        fan_in_prior: divide both sds of each MLP layer's prior by the root of the layer's inputs.
            Use it with `bayes.fit`: on the weights as they are, an sd of 1 says that the outputs
            of two wide layers are around a hundred, and few rows cannot overrule that.

    Attributes:
        bayesian_cat_and_cont_embed: maps the input to (B, output_dim).
        bayesian_tab_mlp: the MLP, an `nn.Sequential`.
        output_dim: the width of the embedded columns, which is the MLP's input.

    >>> import torch
    >>> model = BayesianTabMlp(
    ...     {"city": 0, "age": 1}, cat_embed_input=[("city", 3, 4)], continuous_cols=["age"]
    ... )
    >>> model(torch.tensor([[1, 0.5], [3, -1.2]])).shape
    torch.Size([2, 1])
    """

    def __init__(
        self,
        column_idx: Mapping[str, int],
        *,
        cat_embed_input: Sequence[tuple[str, int, int]] | None = None,
        cat_embed_activation: str | None = None,
        continuous_cols: Sequence[str] | None = None,
        embed_continuous: bool | None = None,
        cont_embed_dim: int | None = None,
        cont_embed_dropout: float | None = None,
        cont_embed_activation: str | None = None,
        use_cont_bias: bool | None = None,
        cont_norm_layer: str | None = None,
        mlp_hidden_dims: Sequence[int] = (200, 100),
        mlp_activation: str = "leaky_relu",
        prior_sigma_1: float = 1.0,
        prior_sigma_2: float = 0.002,
        prior_pi: float = 0.8,
        posterior_mu_init: float = 0.0,
        posterior_rho_init: float = -7.0,
        pred_dim: int = 1,
        fan_in_init: bool = False,
        fan_in_prior: bool = False,
    ) -> None:
        super().__init__()
        check_counts(pred_dim=pred_dim)
        check_counts(**{f"mlp_hidden_dims[{i}]": width for i, width in enumerate(mlp_hidden_dims)})
        _check_choice("mlp_activation", mlp_activation, [*_ACTIVATIONS])
        _check_choice("cat_embed_activation", cat_embed_activation, [*_ACTIVATIONS, None])
        _check_choice("cont_embed_activation", cont_embed_activation, [*_ACTIVATIONS, None])
        _check_choice("cont_norm_layer", cont_norm_layer, [*_NORMS, None])
        if cont_embed_dropout is not None and not 0 <= cont_embed_dropout < 1:
            raise ValueError(f"cont_embed_dropout must be in [0, 1), got {cont_embed_dropout!r}")
        variational = {
            "prior_sigma_1": prior_sigma_1,
            "prior_sigma_2": prior_sigma_2,
            "prior_pi": prior_pi,
            "posterior_mu_init": posterior_mu_init,
            "posterior_rho_init": posterior_rho_init,
        }

        branches = {}
        self.output_dim = 0
        if cat_embed_input:
            embeddings = CategoricalEmbeddings(cat_embed_input, variational)
            branch = nn.Sequential(embeddings)
            if cat_embed_activation:
                branch.append(_ACTIVATIONS[cat_embed_activation]())
            branches["categorical"] = _positions(column_idx, embeddings.names), branch
            self.output_dim += embeddings.output_dim
        if continuous_cols is not None and (n_columns := len(continuous_cols)):
            branch, width = nn.Sequential(), 1
            if cont_norm_layer:
                branch.append(_NORMS[cont_norm_layer](n_columns))
            if embed_continuous:
                check_counts(cont_embed_dim=cont_embed_dim)
                width = cont_embed_dim or width
                branch.append(
                    ContinuousEmbeddings(n_columns, width, bool(use_cont_bias), variational)
                )
                if cont_embed_activation:
                    branch.append(_ACTIVATIONS[cont_embed_activation]())
                if cont_embed_dropout:
                    branch.append(nn.Dropout(cont_embed_dropout))
            branches["continuous"] = _positions(column_idx, continuous_cols), branch
            self.output_dim += n_columns * width
        if not branches:
            raise ValueError("give at least one column, in cat_embed_input or continuous_cols")

        self.column_idx = dict(column_idx)
        self.pred_dim = pred_dim
        self.bayesian_cat_and_cont_embed = TableFeatures(branches, self.output_dim)
        layers = []
        for n_in, n_out in pairwise([self.output_dim, *mlp_hidden_dims, pred_dim]):
            shrink = n_in**-0.5 if fan_in_prior else 1
            sds = {"prior_sigma_1": prior_sigma_1 * shrink, "prior_sigma_2": prior_sigma_2 * shrink}
            linear = BayesianLinear(n_in, n_out, fan_in_init=fan_in_init, **variational | sds)  # type: ignore[arg-type]
            layers += [linear, _ACTIVATIONS[mlp_activation]()]
        self.bayesian_tab_mlp = nn.Sequential(*layers[:-1])

    def forward(self, X: Tensor) -> Tensor:
        return self.bayesian_tab_mlp(self.bayesian_cat_and_cont_embed(X))


def _check_choice(name: str, value: str | None, choices: Sequence[str | None]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, got {value!r}")


def _positions(column_idx: Mapping[str, int], names: Sequence[str]) -> list[int]:
    for name in names:
        if column_idx.get(name, -1) < 0:
            raise ValueError(f"column {name!r} needs a position from 0 up in column_idx")
    return [column_idx[name] for name in names]
