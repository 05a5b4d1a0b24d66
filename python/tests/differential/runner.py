"""Runs a case in both engines, in a process of its own so that a hang or a crash loses only that case."""

import multiprocessing
import os
import re
import shutil
import tempfile
from typing import NamedTuple

import duckdb
import tensql

from .cases import Case
from .comparison import agree, reference_sql, rows_of
from .dialects import MACROS
from .tables import PLAIN_LISTS, configure, load_ours, load_theirs
from .tree import OURS

AGREED = "agreed"
REFUSED = "refused by tensql"
UNCHECKED = "refused by DuckDB"
THEIR_FAULT = "agreed, but only without DuckDB's optimizer"
DIFFERENT = "different"
BROKEN = "panic, internal error, crash or hang"
BUGS = re.compile("panic|Internal error|caused by a bug|has a bug", re.IGNORECASE)


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""

    def reason(self):
        """The message without what is particular to one query."""
        text = re.sub(r"\s+", " ", self.detail.replace("\ncaused by\n", ": ").split("\n")[0])
        text = re.sub(r"(?<!\w)'[^']*'|\"[^\"]*\"|\b\w+\.\w+\b|\b\w*\d+\b", "_", text)
        return re.sub(r"\s*[(\[{].*", " …", text)[:160]


def columns_of(table):
    def plain(value):
        return value["data"] if isinstance(value, dict) else value

    return {name: list(map(plain, values)) for name, values in table.to_pydict().items()}


def describe(label, columns):
    rows = rows_of(columns, columns)
    return f"{label} ({', '.join(columns)}), {len(rows)} rows: {', '.join(map(str, rows[:20]))}"


class Engines:
    """Keeps the tables from one case to the next."""

    def __init__(self, folder):
        self.folder, self.loaded_for = f"{folder}/tables", None
        self.connect()

    def connect(self):
        self.duck, self.their_tables = duckdb.connect(config={"threads": 1}), {}
        self.duck.execute(MACROS)

    def load(self, case):
        if self.loaded_for != (case.tables, case.settings):
            shutil.rmtree(self.folder, ignore_errors=True)
            self.session, self.our_tables = (
                tensql.Session(case.settings.memory_limit, case.settings.threads),
                set(),
            )
            self.loaded_for = (case.tables, case.settings)
            for sql in configure(case.settings):
                self.session.sql(sql)
        for name, data in case.used().items():
            if self.their_tables.get(name) != data:
                self.duck.execute(load_theirs(name, data))
                self.their_tables[name] = data
            if name not in self.our_tables:
                os.makedirs(f"{self.folder}/{name}")
                for sql in load_ours(name, data, case.settings, self.folder):
                    self.session.sql(sql)
                if case.settings.layout == "registered":
                    table = self.session.table(name).to_arrow()
                    self.session.register(name, table, PLAIN_LISTS if "l" in table.column_names else None)
                self.our_tables.add(name)

    def theirs(self, query):
        rows = self.duck.execute(reference_sql(query)).fetchall()
        return {column[0]: [row[i] for row in rows] for i, column in enumerate(self.duck.description)}

    def unoptimized(self, query):
        self.duck.execute("PRAGMA disable_optimizer")
        try:
            return self.theirs(query)
        except duckdb.Error:
            return None
        finally:
            self.connect()

    def judge(self, case, announce):
        self.load(case)
        announce(UNCHECKED)
        try:
            theirs = self.theirs(case.query)
        except duckdb.Error as error:
            if isinstance(error, duckdb.InternalException | duckdb.FatalException):
                self.connect()
            return Outcome(UNCHECKED, str(error))
        announce(BROKEN)
        try:
            ours = columns_of(self.session.sql(case.query.sql(OURS)).to_arrow())
        except tensql.Error as error:
            return Outcome(BROKEN if BUGS.search(str(error)) else REFUSED, str(error))
        if agree(case.query, ours, theirs):
            return Outcome(AGREED)
        announce(DIFFERENT)
        second = self.unoptimized(case.query)
        if second and agree(case.query, ours, second):
            return Outcome(THEIR_FAULT)
        return Outcome(
            DIFFERENT, f"{describe('tensql', ours)}\n{describe('DuckDB, before any limit', theirs)}"
        )


def serve(pipe, stage, folder):
    def announce(verdict):
        stage.value = verdict.encode()

    # A panic's message also comes back as an error.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    engines = Engines(folder)
    while True:
        case = pipe.recv()
        announce(BROKEN)
        try:
            outcome = engines.judge(case if isinstance(case, Case) else Case.draw(*case), announce)
        except BaseException as error:
            outcome, engines = Outcome(BROKEN, f"{type(error).__name__}: {error}"), Engines(folder)
        pipe.send(outcome)


class Runner:
    def __init__(self, timeout=60):
        self.timeout, self.process = timeout, None

    def __enter__(self):
        self.folder = tempfile.TemporaryDirectory()
        return self

    def __exit__(self, *_):
        self.stop()
        self.folder.cleanup()

    def start(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, far = context.Pipe()
        # The verdict if the process dies now, which tells whose fault that is.
        self.stage = context.Array("c", BROKEN.encode().ljust(64, b"\0"), lock=False)
        self.process = context.Process(target=serve, args=(far, self.stage, self.folder.name), daemon=True)
        self.process.start()
        far.close()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.join()
            self.process = None

    def run(self, case):
        """`case` is a `Case`, or the arguments that draw one."""
        if not self.process:
            self.start()
        try:
            self.pipe.send(case)
            if self.pipe.poll(self.timeout):
                return self.pipe.recv()
            detail = "no answer in time"
        except (EOFError, ConnectionError):
            detail = "the process died"
        self.stop()
        return Outcome(self.stage.value.decode(), detail)
