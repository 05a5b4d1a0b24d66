"""The namespace `tensor`, and the expressions that its methods give."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import polars as pl

from tensql import _native
from tensql._constants import constant, setting
from tensql._polars.calls import REGISTRY, Call, is_aggregate, plugin
from tensql._polars.functions import Functions
from tensql._polars_frames import require_tensor_types

# NumPy's names for the functions that are ours too.
_UFUNCS = {
    **{name: name for name in ("add", "minimum", "maximum", "exp", "log", "sqrt", "tanh", "isnan")},
    **{
        "subtract": "sub",
        "multiply": "mul",
        "divide": "div",
        "power": "pow",
        "negative": "neg",
        "absolute": "abs",
    },
    **{name: name for name in ("sin", "cos", "tan", "log1p", "expm1", "floor", "ceil", "sign", "isfinite")},
    **{"arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "remainder": "mod"},
    **{"radians": "radians", "deg2rad": "radians", "degrees": "degrees", "rad2deg": "degrees"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"bitwise_and": "and", "bitwise_or": "or", "invert": "not", "matmul": "dot"},
}


def _operand(value: Any) -> Call | pl.Expr:
    value = value._expr if isinstance(value, TensorNamespace) else value
    if isinstance(value, TensorExpr):
        return value._call if value._call is not None else value
    if isinstance(value, pl.Series):
        raise _native.Error(
            "a Series could be one tensor or a value for each row; write series.to_numpy() or pl.lit(series)"
        )
    return value if isinstance(value, pl.Expr) else Call(constant(value))


def _operator(function: str, reflected: bool = False) -> Callable[..., TensorExpr]:
    def apply(*operands: Any) -> TensorExpr:
        return _calling(Call(("operator", function), [*map(_operand, operands[:: -1 if reflected else 1])]))

    return apply


class _Operators:
    """Operators that broadcast by dimension name."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy calls this for `np.exp(expression)`, and also for `array * expression`."""
        if ufunc.__name__ in _UFUNCS and method == "__call__" and not options:
            return _operator(f"tensor_{_UFUNCS[ufunc.__name__]}")(*inputs)
        # One with a signature works along axes, and Polars would give it the flat storage of all the rows.
        if isinstance(self, pl.Expr) and ufunc.signature is None:
            return pl.Expr.__array_ufunc__(self, ufunc, method, *inputs, **options)
        return NotImplemented

    def __array_function__(self, function: Any, *_: Any) -> Any:
        """NumPy would take the expression for one element, so that `np.argmax` gave 0."""
        raise TypeError(f"numpy.{function.__name__} cannot take an expression; use the methods of .tensor")

    __add__, __radd__ = _operator("tensor_add"), _operator("tensor_add", True)
    __sub__, __rsub__ = _operator("tensor_sub"), _operator("tensor_sub", True)
    __mul__, __rmul__ = _operator("tensor_mul"), _operator("tensor_mul", True)
    __truediv__, __rtruediv__ = _operator("tensor_div"), _operator("tensor_div", True)
    __mod__, __rmod__ = _operator("tensor_mod"), _operator("tensor_mod", True)
    __pow__, __rpow__ = _operator("tensor_pow"), _operator("tensor_pow", True)
    __matmul__, __rmatmul__ = _operator("tensor_dot"), _operator("tensor_dot", True)
    __and__, __rand__ = _operator("tensor_and"), _operator("tensor_and", True)
    __or__, __ror__ = _operator("tensor_or"), _operator("tensor_or", True)
    __lt__, __le__ = _operator("tensor_lt"), _operator("tensor_le")
    __gt__, __ge__ = _operator("tensor_gt"), _operator("tensor_ge")
    __neg__, __invert__, __abs__ = _operator("tensor_neg"), _operator("tensor_not"), _operator("tensor_abs")


class TensorExpr(_Operators, pl.Expr):
    """A Polars expression whose operators are tensql's, and to which the next call is fused."""

    # `None` if the next call must take it as a column.
    _call: Call | pl.Expr | None = None

    @cached_property
    def _pyexpr(self) -> Any:  # type: ignore[override]
        """What Polars reads. It copies every call and constant, so it waits until it is wanted."""
        return plugin(cast(Call, self._call))[0]._pyexpr

    @property
    def tensor(self) -> TensorNamespace:
        """The tensor functions."""
        return TensorNamespace(self)


def column(name: str) -> TensorExpr:
    return _adopted(pl.col(name), None)


def _calling(call: Call) -> TensorExpr:
    require_tensor_types()
    size = 1 + sum(part.size if isinstance(part, Call) else 1 for part in call.arguments)
    if size < _native.MOST_NODES and not is_aggregate(call):
        return _adopted(pl.Expr(), replace(call, size=size))
    expr, nodes = plugin(call)
    if nodes >= _native.MOST_NODES:
        return _adopted(expr, None)
    if is_aggregate(call):
        return _adopted(expr, replace(call, result=expr) if expr.meta.root_names() else None)
    return _adopted(expr, replace(call, size=nodes))


def _adopted(expr: pl.Expr, call: Call | None) -> TensorExpr:
    """Changes `expr` itself, so it must be one that nobody else holds."""
    # Polars has no public way to make an instance of a subclass.
    expr.__class__ = TensorExpr
    adopted = cast(TensorExpr, expr)
    adopted._call = call
    return adopted


@pl.api.register_expr_namespace("tensor")
class TensorNamespace(_Operators, Functions[TensorExpr]):
    """The tensor functions of an expression that holds tensors, arrays, lists or numbers."""

    def __init__(self, expr: pl.Expr) -> None:
        self._expr = expr

    def __call__(self, dims: Any = ...) -> TensorExpr:
        """The same as `named`."""
        return self.named(dims)

    def __getitem__(self, labels: str | list[str]) -> TensorExpr:
        """One label of the labelled dimension, which is removed; or a list of them, which keeps it."""
        if not all(isinstance(label, str) for label in (labels if isinstance(labels, list) else [labels])):
            raise _native.Error(
                f"[] takes a label or a list of labels, not {labels!r}; use select, take or slice"
            )
        return self.take(None, labels) if isinstance(labels, list) else self.select(None, labels)

    def _arguments(self, name: str, values: tuple[Any, ...]) -> Call:
        """An optional argument that was left out is `...`, and is NULL if a later one is given."""
        while values and values[-1] is ...:
            values = values[:-1]
        kinds = dict(enumerate(kind for _, kind, _ in REGISTRY[name]["params"][1:]))

        def argument(position: int, value: Any) -> Call | pl.Expr:
            if kinds.get(position) == "Constant" and not isinstance(value, pl.Expr):
                return Call(setting(None if value is ... else value))
            return _operand(None if value is ... else value)

        try:
            return Call(
                ("call", name), [_operand(self._expr), *(argument(*each) for each in enumerate(values))]
            )
        except _native.Error as error:
            raise _native.Error(f"{name}: {error}") from None

    def _chain(self, name: str, *values: Any) -> TensorExpr:
        return _calling(self._arguments(name, values))

    def _plain(self, name: str, *values: Any) -> pl.Expr:
        require_tensor_types()
        return plugin(self._arguments(name, values))[0]
