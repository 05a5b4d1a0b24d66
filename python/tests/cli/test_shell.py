"""The shell's completion, history and timing, in a real terminal."""

import os
import re
import stat
import time

import pyarrow as pa
import pytest
from support import COMMAND, fixed_column, run, write
from terminals import Program

# The editor turns bracketed paste on whenever it starts to read a line.
PROMPT = r"(?s)\x1b\[\?2004h.*(tensql|\.\.\.)> "
TIME = r"\((\d+\.\d{3}) s\)"
UP, LEFT, CTRL_C, CTRL_R = "\x1b[A", "\x1b[D", "\x03", "\x12"
TABLES = """
CREATE TABLE winds AS SELECT 1 AS station, 2 AS "Max Gust",
    tensor_label(tensor([[1, 2]], ['time', 'part']), 'part', ['zonal', 'it''s']) AS speed,
    tensor([3], ['tilt']) AS blade;
CREATE TABLE runs AS SELECT 1 AS step,
    {mlp: tensor([1], ['neuron']), attention: tensor([1], ['nearby'])} AS cache, 3 AS größe;
CREATE TABLE "Odd One" AS SELECT 1 AS k;
"""


class Shell(Program):
    def __init__(self, folder, **variables):
        self.history = folder / "history"
        super().__init__([COMMAND], folder, True, {"TENSQL_HISTORY": str(self.history)} | variables)
        self.read(60, until=PROMPT)

    def enter(self, keys):
        """Types each line, and gives what the last one makes the shell print."""
        for line in keys.strip("\n").split("\n"):
            os.write(self.end, f"{line}\r".encode())
            printed = self.read(60, until=PROMPT)
        return printed.partition("\x1b[?2004l")[2]

    def completed(self, keys):
        """The statement that these keys make."""
        self.enter(keys)
        return self.history.read_text(encoding="utf-8").splitlines()[-1].replace("\\n", "\n")

    def choices(self, keys):
        os.write(self.end, f"{keys}\t\t".encode())
        listed = self.read(60, until=r"(?s)\n.*\n.*tensql> ")
        os.write(self.end, CTRL_C.encode())
        self.read(60, until=PROMPT)
        return "".join(listed.split("\n")[1:-1]).split()

    def leave(self):
        os.write(self.end, b"\\q\r")
        assert self.process.wait(30) == 0


@pytest.fixture
def start(tmp_path):
    shells = []

    def started(**variables):
        shells.append(Shell(tmp_path, **variables))
        return shells[-1]

    yield started
    for shell in shells:
        shell.stop()


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shell")
    (folder / "saved").mkdir()
    table = pa.table({"image": fixed_column([[[1, 2]]], "int8", (1, 2), ["height", "width"])})
    for name in ["saved/photos.parquet", "my file.arrow", "o'clock.arrow"]:
        write(table, folder / name)
    shell = Shell(folder)
    try:
        assert "error" not in shell.enter(TABLES) + shell.text
        yield shell
    finally:
        shell.stop()


# What Tab must add stands between < and >.
@pytest.mark.parametrize(
    "marked",
    [
        "FROM wi<nds>;",
        "SUMMARIZE r<uns>;",
        "FROM winds JOIN r<uns> ON true;",
        'FROM "Od<d One">;',
        "SELECT sta<tion> FROM winds;",
        "SELECT * FROM runs WHERE s<tep> = 1;",
        "SELECT * FROM winds w WHERE w.sp<eed> IS NULL;",
        'SELECT * FROM runs WHERE "grö<ße"> = 3;',
        'SELECT "Ma<x Gust"> FROM winds;',
        "SELECT tensor_logsu<mexp(>speed) FROM winds;",
        "SELECT tensor_cov_<agg(>speed, 'part') FROM winds;",
        "SELECT row_nu<mber(>) OVER ();",
        "FROM read_te<nsors(>'saved');",
        "SELE<CT> 1;",
        "summ<arize> winds;",
        "SELECT tensor_mean(speed, 'ti<me'>) FROM winds;",
        "SELECT tensor_mean(blade, 'ti<lt'>) FROM winds;",
        "SELECT tensor_mean(blade, '<tilt'>) FROM winds;",
        "SELECT tensor_sum(blade), tensor_mean(speed, ['part', 't<ime'>]) FROM winds;",
        "SELECT speed['z<onal'>] FROM winds;",
        "SELECT speed['i<t''s'>] FROM winds;",
        "SELECT cache['m<lp'>] FROM runs;",
        "SELECT tensor_sum(cache['mlp'], 'ne<uron'>) FROM runs;",
        "SELECT tensor_sum(cache['attention'], 'ne<arby'>) FROM runs;",
        "FROM unbatch(winds, 'pa<rt'>);",
        "FROM 'sa<ved/>ph<otos.parquet>';",
        "FROM 'my< file.arrow>';",
        "FROM 'my f<ile.arrow>';",
        "FROM 'o<''clock.arrow>';",
        "FROM read_tensors('sa<ved/>');",
        "SELECT * FROM 'saved' WHERE tensor_size(im<age>, 'w<idth'>) = 2;",
        "SELECT tensor_mean(\nblade,\n'ti<lt'>)\nFROM wi<nds>;",
        "SELECT * FROM runs\nWHERE\ns<tep> = 1;",
        "FROM\n'sa<ved/>';",
        "SELECT 'größe', sta<tion> FROM winds;",
        "SELECT 1 -- the station's\n, sta<tion> FROM winds;",
        "SELECT /* the station's */ sta<tion> FROM winds;",
        "SELECT 'nothing fi<>ts';",
        "SELECT tensor_mean(blade, 'tilt'<>) FROM winds;",
    ],
)
def test_tab_completes(shell, marked):
    before = len(shell.text)
    assert shell.completed(re.sub("<.*?>", "\t", marked)) == re.sub("[<>]", "", marked)
    assert "error" not in shell.text[before:]


def test_tab_in_the_middle_of_a_line_sees_what_follows(shell):
    rest = " FROM runs;"
    assert shell.completed(f"SELECT st{rest}{LEFT * len(rest)}\t") == f"SELECT step{rest}"
    rest = "') FROM winds;"
    line = "SELECT tensor_sum(speed, 'ti"
    assert shell.completed(f"{line}{rest}{LEFT * len(rest)}\t") == f"{line}me{rest}"


def test_a_name_gets_the_quotes_that_it_needs(shell):
    assert shell.completed("FROM od\t;") == 'FROM "Odd One";'
    assert shell.completed("SELECT Max\t FROM winds;") == 'SELECT "Max Gust" FROM winds;'


def test_a_second_tab_lists_the_choices(shell):
    assert shell.choices("SELECT st") == ["station", "step"]
    assert sorted(shell.choices("SELECT tensor_sum(speed, '")) == ["it''s'", "part'", "time'", "zonal'"]


def test_a_missing_path_leaves_the_shell_running(shell):
    assert shell.completed("SELECT * FROM 'absent' WHERE wi\t;") == "SELECT * FROM 'absent' WHERE winds;"


def test_history_lasts_between_runs(start):
    first = start()
    first.enter("SELECT 1111 * 3;\nSELECT 1111\n* 4;\nSELECT 1111 * 5;")
    first.leave()
    second = start()
    assert "4444" in second.enter(UP * 2)
    assert "3333" in second.enter(f"{CTRL_R}* 3")


def test_two_shells_add_to_one_history_and_a_kill_loses_none(start):
    shells = [start(), start()]
    statements = [f"SELECT {number};" for number in range(4)]
    for shell, statement in zip(shells * 2, statements, strict=True):
        shell.enter(statement)
    for shell in shells:
        shell.process.kill()
    assert shells[0].history.read_text().splitlines()[1:] == statements


def test_the_history_is_private_and_holds_no_secret(start):
    shell = start()
    line = "SELECT length('https://ann:hunter2@example.org/t.npy?signature=sesame') AS n;"
    length = str(len(line.split("'")[1]))
    assert length in shell.enter(line)
    assert length in shell.enter(UP), "this run's own history has the whole URL"
    shell.enter("SELECT 1 +\n2, 's3://key:hunter2@bucket/t.npy';")
    saved = shell.history.read_text()
    assert "SELECT length('https://example.org/t.npy') AS n;" in saved and "'s3://bucket/t.npy';" in saved
    assert not re.search("ann|hunter2|sesame", saved)
    assert stat.S_IMODE(shell.history.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("named", "state", "file"),
    [
        (None, None, "home/.local/state/tensql/history"),
        (None, "", "home/.local/state/tensql/history"),
        (None, "state", "state/tensql/history"),
        ("new/own", "state", "new/own"),
        ("", "state", None),
    ],
)
def test_where_the_history_is(tmp_path, monkeypatch, named, state, file):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for variable, path in [("TENSQL_HISTORY", named), ("XDG_STATE_HOME", state)]:
        monkeypatch.delenv(variable, raising=False)
        if path is not None:
            monkeypatch.setenv(variable, path and str(tmp_path / path))
    shell = Program([COMMAND], tmp_path, True, {})
    try:
        shell.read(60, until=PROMPT)
        os.write(shell.end, b"SELECT 1;\r")
        shell.read(60, until=TIME)
    finally:
        shell.stop()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == ([tmp_path / file] if file else [])


def test_a_history_that_cannot_be_written_is_reported_once(start, tmp_path):
    (tmp_path / "file").touch()
    shell = start(TENSQL_HISTORY=str(tmp_path / "file" / "history"))
    assert "3333" in shell.enter("SELECT 1111 * 3;")
    assert "3333" in shell.enter(UP)
    assert shell.text.count("the history will not be kept") == 1


def test_a_script_has_neither_history_nor_times(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSQL_HISTORY", str(tmp_path / "history"))
    done = run(stdin="SELECT 1111 * 3;")
    assert "3333" in done.stdout and not re.search(TIME, done.stdout + done.stderr)
    assert not list(tmp_path.iterdir())


def test_timing(start):
    shell, query = start(), "SELECT sum(value % 7) FROM range(3000000);"
    started = time.monotonic()
    (seconds,) = re.findall(TIME, shell.enter(query))
    assert 0 < float(seconds) <= time.monotonic() - started
    assert not re.search(TIME, shell.enter("FROM absent;"))
    assert "timing is off" in shell.enter("\\timing")
    assert not re.search(TIME, shell.enter(query))
    assert "timing is on" in shell.enter("\\timing")
    assert re.search(TIME, shell.enter(query))
