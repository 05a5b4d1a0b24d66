"""Nested calls, which reach the engine as one Polars plugin function and are fused there."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tensql import _native
from tensql._constants import Node

REGISTRY = {function["name"]: function for function in _native.registry()}

_LIBRARY = Path(_native.__file__)


@dataclass(frozen=True, eq=False)
class Call:
    """A function of its arguments. Without any, `node` is a constant."""

    node: Node
    arguments: Sequence[Call | pl.Expr] = ()
    # An aggregate's own expression, which is what any call around it takes but another aggregate.
    result: pl.Expr | None = None
    # Its nodes, or more where a part is used twice. It is set once the call is an expression's.
    size: int = 1


def is_aggregate(call: Call) -> bool:
    return call.node[0] == "call" and REGISTRY[call.node[1]]["aggregate"]


def plugin(call: Call) -> tuple[pl.Expr, int]:
    """The expression of a call, and its number of nodes."""
    nodes: list[Node] = []
    inputs: list[pl.Expr] = []
    places: dict[Hashable, int] = {}

    def place(part: Call | pl.Expr) -> int:
        """A part that is used twice is one node, and so is computed once."""
        if isinstance(part, Call) and part.result is not None and not is_aggregate(call):
            part = part.result
        is_column = isinstance(part, pl.Expr) and part.meta.is_column()
        key = part.meta.output_name() if isinstance(part, pl.Expr) and is_column else id(part)
        if key not in places:
            if isinstance(part, Call):
                nodes.append((*part.node, *[place(argument) for argument in part.arguments]))
            else:
                nodes.append(("input", len(inputs)))
                inputs.append(part)
            places[key] = len(nodes) - 1
        return places[key]

    place(call)
    # Polars needs an input, even for a constant.
    columns = inputs or [pl.lit(True)]
    if not is_aggregate(call):
        return _function(nodes, columns), len(nodes)
    groups = [_function([("references",)], [column]).implode() for column in columns]
    # Without `first`, the streaming engine would repeat the lists for each row before it aggregated them.
    return _function(nodes, groups).first(), len(nodes)


def _function(nodes: list[Node], inputs: list[pl.Expr]) -> pl.Expr:
    return pl.plugins.register_plugin_function(
        plugin_path=_LIBRARY,
        function_name="tensql",
        args=inputs,
        kwargs={"nodes": nodes},
        is_elementwise=True,
    )
