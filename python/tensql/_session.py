"""A set of tables, and the threads that query them."""

import datetime
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from tensql import _native, _recipes
from tensql._arguments import whole_number
from tensql._constants import parameters
from tensql._extras import is_instance
from tensql._frame import Frame
from tensql._sources import Reading, arrow_table

ColCfg = str | os.PathLike[str] | Mapping[str, Any] | None

_MOST_THREADS = 4096


class Session:
    """Tables by name, and SQL over them.

    `memory_limit` bounds what queries hold. It is bytes, or a size such as `"2GB"`, and by default most of
    the machine's memory.
    `threads` is by default one for each core. With `cluster`, a scheduler's address such as
    `"df://localhost:50050"`, queries that read files run there.
    """

    def __init__(
        self, memory_limit: int | str | None = None, threads: int | None = None, cluster: str | None = None
    ) -> None:
        self._setup = _recipes.Setup(
            None if memory_limit is None else str(memory_limit),
            None if threads is None else whole_number("threads", threads, 1, _MOST_THREADS),
            cluster=cluster,
        )
        self._session = self._setup.start()
        self._tables: dict[str, _recipes.Table] = {}

    def register(self, name: str, source: Any, col_cfg: ColCfg = None, **options: str | bool) -> None:
        """Makes `source` a table, in place of any other of that name.

        `source` is one of:

        - the path or URL of a `datasets` folder or a Zarr store, or of a file, folder or glob of files;
        - an object with `__arrow_c_stream__`, a Polars frame, a `datasets.Dataset` or an xarray `Dataset`;
        - a dict of columns, such as NumPy, torch or xarray arrays whose first axis is the rows, or dicts
          of those;
        - a list of rows, such as `frame[i]` gives.

        Data in memory is shared where it can be, not copied. `col_cfg` is a dict, YAML or JSON text, or a
        path. By default a folder's `col_cfg.yaml` applies. `options` are those of `CREATE EXTERNAL TABLE`,
        such as `along="time"`.
        """
        is_path = isinstance(source, str | os.PathLike)
        # With the arguments the wrong way round, the name may be a URL that holds a secret.
        purpose = "register the table" if "://" in str(name) else f"register '{name}'"
        text = col_cfg_text(col_cfg)
        given = {
            key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in options.items()
        }
        if is_path:
            data: str | _native.Table = os.path.expanduser(source)
        else:
            decode = given.pop("decode", "true").lower()
            if decode not in ("true", "false"):
                raise _native.Error(f"the option 'decode' is 'true' or 'false', not '{decode}'")
            if is_instance(source, "xarray", "Dataset") and given.get("rows", "").lower() == "whole":
                if "along" in given:
                    raise _native.Error("the option 'along' does not go with rows: 'whole'")
                given["along"] = given.pop("rows") + " row"
                source = source.expand_dims(given["along"])
            data = arrow_table(source, purpose, Reading(text, given.pop("along", None), decode == "true"))
        table = _recipes.Registered(data, text, tuple(given.items()))
        table.add_to(self._session, name)
        self._tables[self._session.full_name(name)] = table.from_any_folder()

    def sql(self, query: str, params: Mapping[str, Any] | Sequence[Any] | None = None) -> Frame:
        """Plans and checks one statement.

        A query runs when its frame is read. Any other statement runs now.

        `params` is a dict of values for `$name`, or a list of them for `$1` and on. A NumPy, torch or xarray
        array is a constant tensor, and any other value acts as its literal would.
        """
        values = parameters(params) if params is not None or "$" in query else None
        frame, effect = self._session.sql(query, values)
        tables = {name: self._tables[name] for name in effect["reads"] if name in self._tables}
        statement = _recipes.Statement(self._setup, tables, query, values)
        match effect["kind"], effect["table"]:
            case "reads", _:
                return Frame(frame, statement)
            case "sets", _:
                self._setup = self._setup.followed_by(query)
            case "declares", str(name):
                self._tables[name] = statement
            case "fills", str(name):
                self._tables[name] = _recipes.Result(self._session.table(name))
            case "drops", str(name):
                self._tables.pop(name, None)
        return Frame(frame, _recipes.Result(frame))

    def table(self, name: str) -> Frame:
        """All of a table or view."""
        frame, name = self._session.table(name), self._session.full_name(name)
        table = self._tables.get(name)
        return Frame(frame, _recipes.Whole(self._setup, name, table) if table else _recipes.Result(frame))


def col_cfg_text(col_cfg: ColCfg) -> str | None:
    if col_cfg is None or isinstance(col_cfg, str | os.PathLike):
        return None if col_cfg is None else os.path.expanduser(col_cfg)
    return json.dumps(col_cfg, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    """Other mappings, and NumPy's numbers, times and arrays, as what JSON can write."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, datetime.timedelta) or is_instance(value, "numpy", "timedelta64"):
        import numpy as np

        value = value.to_numpy() if hasattr(value, "to_numpy") else np.timedelta64(value)
        return f"{value.astype('m8[ns]').astype('int64')}ns"
    if is_instance(value, "numpy", "datetime64"):
        return str(value)
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    if is_instance(value, "numpy", "ndarray"):
        if value.dtype == "float32" and value.ndim == 1:
            # Only coordinates are lists of floats, and these must still be rounded when they meet others.
            return f"(float32: {', '.join(map(str, value))})"
        return list(value) if value.ndim else value[()]
    if hasattr(value, "tolist"):
        return value.tolist()
    raise _native.Error(f"col_cfg cannot hold {value!r}; use numbers, text, lists and dicts")
