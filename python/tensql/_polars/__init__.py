"""The ways into Polars. The modules beside this one import it, and are loaded only once it is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tensql._extras import extra
from tensql._polars_frames import polars_frame, require_tensor_types
from tensql._session import ColCfg, Session
from tensql._sources import arrow_table

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

    from tensql._polars.expr import TensorExpr


def col(name: str) -> TensorExpr:
    """`pl.col(name)` with tensql's operators, and with `.tensor` known to type checkers."""
    extra("polars")
    from tensql._polars.expr import column

    return column(name)


def lit(values: Any, dims: Sequence[str | None] | str | None = None) -> TensorExpr:
    """A constant tensor in a Polars expression, from nested lists or a NumPy, torch or xarray array."""
    extra("polars")
    from tensql._polars.expr import TensorNamespace

    constant = TensorNamespace(values)
    return constant.named() if dims is None else constant.named(dims)


def scan_polars(source: Any, col_cfg: ColCfg = None, **options: str | bool) -> pl.LazyFrame:
    """A store's path, or anything else that `Session.register` takes, as a lazy Polars frame.

    It reads only the columns that a query uses, and only the rows of a `head`.
    """
    extra("polars")
    require_tensor_types()
    from polars.io.plugins import register_io_source

    session = Session()
    session.register("store", source, col_cfg, **options)
    whole = session.table("store")

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        frame = whole._frame if columns is None else whole._frame.select(columns)
        for batch in (frame if rows is None else frame.limit(rows)).stream():
            yield polars_frame(batch) if predicate is None else polars_frame(batch).filter(predicate)

    schema = polars_frame(whole._frame.limit(0).collect()).schema
    return register_io_source(read, schema=schema, is_pure=True, explain_name="tensql")


def to_polars(source: Any) -> pl.DataFrame:
    """Any Arrow table as a Polars frame, with its tensors' names, labels and variable shapes."""
    extra("polars")
    return polars_frame(arrow_table(source, "convert to Polars").canonical())


def to_arrow(source: Any) -> pa.Table:
    """A Polars frame, or any Arrow table, as pyarrow's, with its names, labels and variable shapes."""
    return arrow_table(source, "convert to Arrow").canonical().to_arrow()
