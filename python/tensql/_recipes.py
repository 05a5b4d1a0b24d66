"""How to make a frame again in another process, such as a spawned worker.

Files go by their path, views by their SQL and tables in memory by their rows. Nothing that writes runs twice.
"""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass
from typing import Any, Protocol

from tensql import _native


class Table(Protocol):
    def add_to(self, session: _native.Session, name: str) -> None: ...


class Query(Protocol):
    def plan(self) -> _native.Frame: ...


@dataclass(frozen=True)
class Setup:
    """A session without its tables: its arguments, and statements such as `SET`."""

    memory_limit: str | None
    threads: int | None
    statements: tuple[str, ...] = ()
    cluster: str | None = None

    def followed_by(self, statement: str) -> Setup:
        return dataclasses.replace(self, statements=(*self.statements, statement))

    def start(self, tables: dict[str, Table] | None = None) -> _native.Session:
        session = _native.Session(self.memory_limit, self.threads, self.cluster)
        for statement in self.statements:
            session.sql(statement, None)
        for name, table in (tables or {}).items():
            table.add_to(session, name)
        return session


@dataclass(frozen=True)
class Registered:
    """A path, or rows in memory."""

    data: str | _native.Table
    col_cfg: str | None
    options: tuple[tuple[str, str], ...] = ()

    def from_any_folder(self) -> Registered:
        return Registered(
            os.path.abspath(self.data)
            if isinstance(self.data, str) and "://" not in self.data
            else self.data,
            os.path.abspath(self.col_cfg) if self.col_cfg and os.path.isfile(self.col_cfg) else self.col_cfg,
            self.options,
        )

    def add_to(self, session: _native.Session, name: str) -> None:
        options = [*self.options, *([] if self.col_cfg is None else [("col_cfg", self.col_cfg)])]
        if isinstance(self.data, str):
            session.register_path(name, self.data, options)
        else:
            session.register_table(name, self.data, options)


@dataclass(frozen=True)
class Statement:
    """A query, or what declares a view or a file's table, with the tables that it read."""

    setup: Setup
    tables: dict[str, Table]
    text: str
    parameters: bytes | None

    def plan(self) -> _native.Frame:
        return self.setup.start(self.tables).sql(self.text, self.parameters)[0]

    def add_to(self, session: _native.Session, name: str) -> None:
        # It has a session of its own, because its tables' names may since have been given to others.
        own = self.setup.start(self.tables)
        own.sql(self.text, self.parameters)
        session.adopt(name, own)


@dataclass(frozen=True)
class Whole:
    """All of a table."""

    setup: Setup
    name: str
    table: Table

    def plan(self) -> _native.Frame:
        return self.setup.start({self.name: self.table}).table(self.name)


@dataclass(frozen=True)
class Result:
    """A frame that goes by the rows that it has when it is pickled."""

    rows: _native.Frame | _native.Table

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self._table(),)

    def _table(self) -> _native.Table:
        return self.rows if isinstance(self.rows, _native.Table) else self.rows.collect()

    def plan(self) -> _native.Frame:
        return Whole(Setup(None, None), "result", self).plan()

    def add_to(self, session: _native.Session, name: str) -> None:
        session.register_result(name, self._table())
