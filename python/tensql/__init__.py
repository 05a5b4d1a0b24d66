"""Named tensors as a column type in SQL and Polars.

Importing this package gives Polars expressions the namespace `tensor`, whenever Polars is imported.
"""

import importlib
import os

from tensql import _extras, _native
from tensql._batches import Batches
from tensql._default import sql
from tensql._frame import Frame
from tensql._native import Error, __version__
from tensql._polars import col, lit, scan_polars, to_arrow, to_polars
from tensql._session import Session
from tensql._writer import Writer, writer
from tensql._yaml import load_yaml

__all__ = [
    "Batches",
    "Error",
    "Frame",
    "Session",
    "Writer",
    "__version__",
    "col",
    "lit",
    "load_yaml",
    "scan_polars",
    "sql",
    "to_arrow",
    "to_polars",
    "writer",
]

_extras.when_imported("polars", lambda: importlib.import_module("tensql._polars.expr"))

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_native.come_to_rest)
