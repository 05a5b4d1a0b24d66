"""The default session, in which a table's name may be a variable of the caller."""

from __future__ import annotations

import dataclasses
import inspect
import os
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

from tensql import _native, _recipes
from tensql._frame import Frame
from tensql._session import Session
from tensql._sources import arrow_table

_SPACE = r"(?:\s|--[^\n]*+|/\*(?:(?!\*/).)*\*/)"
_TOKEN = re.compile(rf"""{_SPACE}|'[^']*'|"[^"]*"|(?P<word>\w+|[();])""", re.DOTALL)
_NAME = r'(?P<name>(?:"[^"]*"|[\w.])+)'


def _start_of(pattern: str) -> re.Pattern[str]:
    """Matches the start of a statement, where a space stands for any spaces and comments."""
    return re.compile(f"{_SPACE}*(?:{pattern.replace(' ', _SPACE + '+')})", re.IGNORECASE | re.DOTALL)


_SELECTS = _start_of(r"(?:SELECT|WITH|FROM|VALUES)\b|\(")
_CREATES = _start_of(f"CREATE (?P<kind>TABLE|VIEW) (?:IF NOT EXISTS )?{_NAME}")
_CHANGES = _start_of(
    f"(?:INSERT (?:INTO|OVERWRITE)|DELETE FROM|UPDATE|DROP (?:TABLE|VIEW)(?: IF EXISTS)?) {_NAME}"
)


def sql(query: str, params: Mapping[str, Any] | Sequence[Any] | None = None) -> Frame:
    """As `Session.sql`, in the process's default session, where a table's name may also be a variable.

    Tables and views that `CREATE` has made come first, then the caller's locals, and then its globals.
    A variable holds a `Frame`, or anything in memory that `Session.register` takes. Text is not a path.
    Each query looks its variables up again, and only its frame keeps them alive.
    """
    lacking = _default.lacking(query)
    variables = _variables(sys._getframe(1), lacking) if lacking else {}
    tables: dict[str, _recipes.Table] = {}
    notes = []
    for name in lacking:
        variable = _variable_for(name, list(variables), query)
        if variable is None:
            continue
        source = variables[variable]
        if isinstance(source, str | os.PathLike):
            notes.append(f"the variable '{variable}' is not read as a path; use read_tensors('<path>')")
        elif isinstance(source, Frame):
            tables[name] = _as_table(source)
        else:
            tables[name] = _recipes.Registered(arrow_table(source, f"read the variable '{variable}'"), None)
    try:
        return _default.run(query, params, tables)
    except _native.Error as error:
        if notes and "not found" in str(error):
            raise _native.Error("; ".join([str(error), *notes])) from None
        raise


def _as_table(frame: Frame) -> _recipes.Table:
    """A table or view that is read lazily, or else the rows of a statement such as `DESCRIBE`."""
    match frame._query:
        case _recipes.Whole(setup, name, _recipes.Statement() as declared):
            return _View(
                _recipes.Statement(setup, {name: _in_order(declared)}, f"SELECT * FROM {name}", None)
            )
        case _recipes.Whole(table=table):
            return table
        case _recipes.Statement(text=text) as query if _SELECTS.match(text):
            return _View(_in_order(query))
    return _recipes.Result(frame._frame.collect())


def _in_order(statement: _recipes.Statement) -> _recipes.Statement:
    """A query over a view drops the view's `ORDER BY`, unless an `OFFSET` depends on it."""
    text, depth, outer = statement.text, 0, []
    for token in _TOKEN.finditer(text):
        word = token["word"]
        if word == ";":
            text = text[: token.start()]
            break
        depth += (word == "(") - (word == ")")
        if word and depth == 0:
            outer.append(word.upper())
    _, sorts, rest = " ".join(outer).rpartition(" ORDER BY")
    if not sorts or {"OFFSET", "FETCH"} & set(rest.split()):
        return statement
    return dataclasses.replace(statement, text=f"{text}\nOFFSET 0")


@dataclasses.dataclass(frozen=True)
class _View:
    """A query as a table. It runs as a part of the one that reads it."""

    query: _recipes.Statement

    def add_to(self, session: _native.Session, name: str) -> None:
        # One of the tables that it reads may have this name too.
        text = f"CREATE OR REPLACE VIEW {name} AS {self.query.text}"
        dataclasses.replace(self.query, text=text).add_to(session, name)


class _Default:
    """A session that holds the tables of variables for the length of one statement."""

    def __init__(self) -> None:
        self._session: Session | None = None
        self._lock = threading.RLock()
        self._lent: dict[str, _recipes.Table] = {}

    def _started(self) -> Session:
        self._session = self._session or Session()
        return self._session

    def lacking(self, query: str) -> list[str]:
        """The tables that a statement reads and the session lacks."""
        with self._lock:
            return self._started()._session.table_names(query)

    def run(
        self,
        query: str,
        params: Mapping[str, Any] | Sequence[Any] | None,
        tables: dict[str, _recipes.Table],
    ) -> Frame:
        with self._lock:
            session = self._started()
            full_name = session._session.full_name
            changed, created = _CHANGES.match(query), _CREATES.match(query)
            try:
                # Another thread may have made one of them meanwhile.
                for name in set(self.lacking(query) if tables else ()) & tables.keys():
                    full = full_name('"' + name.replace('"', '""') + '"')
                    # The change would be lost with the table.
                    if changed and full_name(changed["name"]) == full:
                        continue
                    self._lent[full] = session._tables[full] = tables[name]
                    tables[name].add_to(session._session, full)
                if created and full_name(created["name"]) in self._lent:
                    query = f"CREATE OR REPLACE {created['kind']} {query[created.start('name') :]}"
                return session.sql(query, params)
            finally:
                self._take_back()

    def _take_back(self) -> None:
        for name, table in self._lent.items():
            session = self._started()
            # Unless the statement has put a table of its own there.
            if session._tables.get(name) is table:
                session._session.forget(name)
                del session._tables[name]
        self._lent.clear()

    def after_fork(self) -> None:
        """A thread that was within a statement does not go on in the child."""
        self._lock = threading.RLock()
        self._take_back()


def _variables(caller: FrameType, names: list[str]) -> dict[str, Any]:
    """Those that the caller sees and that have one of these names, in any case."""
    scopes = [caller]
    # Before Python 3.12, a comprehension is a function, which has only the variables that it mentions.
    while scopes[-1].f_code.co_name in ("<listcomp>", "<setcomp>", "<dictcomp>") and scopes[-1].f_back:
        scopes.append(scopes[-1].f_back)
    visible = caller.f_globals.copy()
    for scope in reversed(scopes):
        visible.update(_locals(scope))
    folded = {name.lower() for name in names}
    return {name: value for name, value in visible.items() if str(name).lower() in folded}


def _locals(scope: FrameType) -> dict[str, Any]:
    held, code = scope.f_locals, scope.f_code
    variables = dict(held)
    # Before Python 3.13, a function keeps this snapshot, and so its values outlive a `del`. The three
    # references are the function's, `held` and the argument; a fourth is a caller's own `locals()`.
    if sys.version_info < (3, 13) and code.co_flags & inspect.CO_OPTIMIZED and sys.getrefcount(held) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            held.pop(name, None)
    return variables


def _variable_for(name: str, variables: list[str], query: str) -> str | None:
    """The variable that a table's name means, where case counts only in quotes or to tell two apart."""
    alike = [variable for variable in variables if name in (variable, variable.lower())]
    if len(alike) < 2:
        return next(iter(alike), None)
    spelt = [variable for variable in alike if _names_a_table(variable, query)]
    if len(spelt) != 1:
        choices = " or ".join(f'"{variable}"' for variable in sorted(alike))
        raise _native.Error(f"the table '{name}' could be several variables; write {choices}, in quotes")
    return spelt[0]


def _names_a_table(word: str, query: str) -> bool:
    """Whether this spelling stands for a table whose name is in lower case, not just for a column."""
    # In quotes, a name with capitals is another table.
    before = r"\b" if word == word.lower() else r'(?<!")\b'
    marker = "tensql_spelt_this_way"
    return marker in _default.lacking(re.sub(rf"{before}{re.escape(word)}\b", marker, query))


_default = _Default()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_default.after_fork)
