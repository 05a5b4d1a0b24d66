"""Writes the methods of Polars' `tensor` namespace, with their types and docstrings, from the registry.

Run it after `maturin develop` whenever a function is added or changed. With --check it only compares.
"""

import argparse
import keyword
import re
import subprocess
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensql import _native

TARGET = Path(__file__).parent.parent / "python/tensql/_polars/functions.py"
WIDTH = 102

HEADER = '''"""The registry's functions as methods. scripts/generate_functions.py writes this file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import polars as pl

# What a method gives if more calls can be fused to it.
Chained = TypeVar("Chained")


class Array(Protocol):
    """An array of NumPy, torch or xarray."""

    @property
    def ndim(self) -> int: ...


# `None` is SQL's NULL, and `...` an optional argument that is left out.
Constant: TypeAlias = float | str | Sequence[Any] | Mapping[str, Any] | Array | EllipsisType | None
Data: TypeAlias = pl.Expr | Constant


class Functions(ABC, Generic[Chained]):
    @abstractmethod
    def _chain(self, name: str, *values: Any) -> Chained: ...

    @abstractmethod
    def _plain(self, name: str, *values: Any) -> pl.Expr: ...
'''


def method_name(name: str) -> str:
    short = "named" if name == "tensor" else name.removeprefix("tensor_")
    return f"{short}_" if keyword.iskeyword(short) else short


def docstring(function: Mapping[str, Any]) -> str:
    example = f"SELECT {function['example']}\n-- {function['gives']}".splitlines()
    paragraphs = [
        textwrap.fill(function["doc"], WIDTH - 3),
        textwrap.fill(f"In SQL, `{function['signature']}`, where this expression comes first:", WIDTH),
        "\n".join(
            textwrap.fill(line, WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in example
        ),
    ]
    return '"""' + "\n\n".join(paragraphs) + '\n"""'


def method(function: Mapping[str, Any]) -> str:
    parameters, values = ["self"], [repr(function["name"])]
    for name, kind, optional in function["params"][1:]:
        if kind == "Rest":
            # What the signature shows after its ellipsis may also be given by name.
            last = re.findall(r"\w+", function["signature"].partition("…")[2])
            parameters += ["*others: Data", *(f"{name}: Constant = ..." for name in last)]
            values += ["*others"] + [f"*(value for value in [{', '.join(last)}] if value is not ...)"] * bool(
                last
            )
        else:
            parameters.append(f"{name}: {kind}{' = ...' if optional else ''}")
            values.append(name)
    # These give facts about tensors, for which Polars' own operators are the ones to expect.
    result, call = ("pl.Expr", "_plain") if function["section"] == "Inspect" else ("Chained", "_chain")
    body = f"{docstring(function)}\nreturn self.{call}({', '.join(values)})\n"
    head = f"def {method_name(function['name'])}({', '.join(parameters)}) -> {result}:"
    return f"\n{head}\n{textwrap.indent(body, ' ' * 4)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    source = HEADER + textwrap.indent("".join(map(method, _native.registry())), " " * 4)
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(TARGET)]
    source = subprocess.run(
        formatter, input=source, stdout=subprocess.PIPE, encoding="utf-8", check=True
    ).stdout
    if not check:
        TARGET.write_text(source, encoding="utf-8")
    elif TARGET.read_text(encoding="utf-8") != source:
        sys.exit(f"{TARGET.name} is out of date; run scripts/generate_functions.py")


if __name__ == "__main__":
    main()
