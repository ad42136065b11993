"""What the custom operators of this package share."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

_Operator = TypeVar("_Operator", bound=Callable[..., Any])


def once(gradient: _Operator) -> _Operator:
    """Decorates a custom operator that computes a gradient, so that its own gradient is refused."""

    def refuse(*_: Any) -> NoReturn:
        raise NotImplementedError(
            "pylca.torch has first derivatives only, and this backward pass needs a second one"
        )

    gradient.register_autograd(refuse)  # type: ignore[attr-defined]
    return gradient
