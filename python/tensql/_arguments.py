"""Checks of the arguments that several methods share."""

import operator
from typing import Any

from tensql._native import Error


def whole_number(name: str, value: Any, lowest: int, highest: int = 2**63 - 1) -> int:
    """`value` as an int within these bounds."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not lowest <= value <= highest:
        bounds = f"from {lowest} to {highest}" if highest < 2**63 - 1 else f"of {lowest} or more"
        raise Error(f"{name} must be a whole number {bounds}, not {value!r}")
    return operator.index(value)
