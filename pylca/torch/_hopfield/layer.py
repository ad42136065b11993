"""A modern Hopfield network as a layer."""

import math

import torch
from torch import Tensor, nn

from pylca._core.scalars import count, flag, number
from pylca._hopfield.inputs import checked_alpha
from pylca.torch._hopfield.retrieve import retrieve


class Hopfield(nn.Module):
    """Retrieves from learned patterns, or from those of each call. See `pylca.torch.retrieve`.

    It has no projections or normalisation of its own, so put `nn.Linear` and `nn.LayerNorm` around
    it as the model needs.

    Parameters
    ----------
    features : int
        The length d of a query and of a pattern.
    n_patterns : int, optional
        How many patterns to learn. Without it, each call must pass `patterns`.
    value_features : int, optional
        If given, each pattern has a learned value of this length, and the layer returns their mean.
    heads : int
        The last axis of queries, patterns and values is cut into this many equal parts, as in
        `nn.MultiheadAttention`. Each part retrieves on its own, and the results are joined.
    beta : float, optional
        By default 1/√(features/heads), as in attention.
    learn_beta : bool
        Whether each head learns its own β, starting from `beta`.
    alpha : 1, 1.5 or 2
    steps : int or None
        The number of updates. None runs to the fixed point, which gives the queries no gradient.
    device, dtype
        Of the parameters.

    Attributes
    ----------
    patterns : Parameter, (n_patterns, features), or None
    values : Parameter, (n_patterns, value_features), or None
    log_beta : Parameter, (heads,), or None
        β is learned through its logarithm, so it stays positive.
    """

    patterns: nn.Parameter | None
    values: nn.Parameter | None
    log_beta: nn.Parameter | None

    def __init__(
        self,
        features: int,
        n_patterns: int | None = None,
        value_features: int | None = None,
        *,
        heads: int = 1,
        beta: float | None = None,
        learn_beta: bool = False,
        alpha: float = 1.0,
        steps: int | None = 1,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.features, self.heads = count(features, "features"), count(heads, "heads")
        self._require_divisible(self.features, "features")
        default = math.sqrt(self.heads / self.features)
        self._beta = default if beta is None else number(beta, "beta", positive=True)
        self.alpha = checked_alpha(alpha)
        self.steps = None if steps is None else count(steps, "steps")
        shapes: dict[str, tuple[int, ...]] = {}
        if n_patterns is not None:
            shapes["patterns"] = count(n_patterns, "n_patterns"), self.features
        if value_features is not None:
            if n_patterns is None:
                raise ValueError("value_features needs n_patterns; or pass values in each call")
            self._require_divisible(count(value_features, "value_features"), "value_features")
            shapes["values"] = n_patterns, value_features
        if flag(learn_beta, "learn_beta"):
            shapes["log_beta"] = (self.heads,)
        for name in "patterns", "values", "log_beta":
            shape = shapes.get(name)
            data = None if shape is None else torch.empty(shape, device=device, dtype=dtype)
            self.register_parameter(name, None if data is None else nn.Parameter(data))
        self.reset_parameters()

    def _require_divisible(self, length: int, name: str) -> None:
        if length % self.heads:
            raise ValueError(f"{name} is {length}, which {self.heads} heads cannot share equally")

    def reset_parameters(self) -> None:
        """Draws standard normal patterns and values, as `nn.Embedding` does, and resets β."""
        for rows in self.patterns, self.values:
            if rows is not None:
                nn.init.normal_(rows)
        if self.log_beta is not None:
            nn.init.constant_(self.log_beta, math.log(self._beta))

    @property
    def beta(self) -> float | Tensor:
        """A number, which may be set, or if it is learned a tensor (heads,)."""
        return self._beta if self.log_beta is None else self.log_beta.exp()

    @beta.setter
    def beta(self, beta: float) -> None:
        self._beta = number(beta, "beta", positive=True)
        if self.log_beta is not None:
            nn.init.constant_(self.log_beta, math.log(self._beta))

    def forward(
        self,
        Q: Tensor,
        patterns: Tensor | None = None,
        values: Tensor | None = None,
        exclude: Tensor | None = None,
    ) -> Tensor:
        """The states that the queries (..., B, features) reach, or the values that they read.

        `patterns` (..., N, features) takes the place of the layer's patterns and of their values.
        `values` and `exclude` are as in `retrieve`, and all heads share `exclude`.
        """
        if patterns is None:
            if self.patterns is None:
                raise ValueError("this layer has no patterns: pass some, or give it n_patterns")
            patterns, values = self.patterns, self.values if values is None else values
        if Q.ndim == 0 or Q.shape[-1] != self.features:
            raise ValueError(f"Q must have shape (..., {self.features}), not {tuple(Q.shape)}")
        if isinstance(exclude, Tensor) and exclude.ndim > 2:
            exclude = exclude.unsqueeze(-3)
        beta = self.beta
        states = retrieve(
            self._by_head(patterns, "patterns"),
            self._by_head(torch.atleast_2d(Q), "Q"),
            beta[:, None, None] if isinstance(beta, Tensor) else beta,
            alpha=self.alpha,
            values=None if values is None else self._by_head(values, "values"),
            exclude=exclude,
            steps=self.steps,
        )
        joined = states.transpose(-2, -3).flatten(-2)
        return joined.squeeze(-2) if Q.ndim == 1 else joined

    def _by_head(self, rows: Tensor, name: str) -> Tensor:
        """(..., n, heads·k) as (..., heads, n, k)."""
        if rows.ndim < 2:
            raise ValueError(f"{name} must have a row for each pattern, not {tuple(rows.shape)}")
        self._require_divisible(rows.shape[-1], f"the length of {name}")
        return torch.unflatten(rows, -1, (self.heads, rows.shape[-1] // self.heads)).transpose(
            -2, -3
        )

    def extra_repr(self) -> str:
        sizes = {"features": self.features}
        if self.patterns is not None:
            sizes["n_patterns"] = len(self.patterns)
        if self.values is not None:
            sizes["value_features"] = self.values.shape[1]
        beta = f"beta={self._beta:g}" if self.log_beta is None else "learn_beta=True"
        settings = f"heads={self.heads}", beta, f"alpha={self.alpha:g}", f"steps={self.steps}"
        return ", ".join([*(f"{name}={size}" for name, size in sizes.items()), *settings])
