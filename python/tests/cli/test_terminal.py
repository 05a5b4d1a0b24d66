"""Ctrl-C, the progress bar and `python -m tensql`, in processes of their own."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pyarrow as pa
import pytest
from support import COMMAND, write
from terminals import Program

# It takes hours, and scans a store so that the bar has rows to count.
ENDLESS = "SELECT sum((id + value) % 7) AS n FROM read_tensors('t.arrow'), range(1000000000000)"
IDS = range(1000, 1007)
TOTAL = str(sum(IDS))
BAR = rf"\d+ of {len(IDS)} rows"
# Longer than the second after which a bar appears.
LONG = 1.6

PYTHON = """
import sys, pyarrow, tensql
session = tensql.Session(threads=1)
frame = session.sql(sys.argv[1])
for read in sys.argv[2:]:
    try:
        print("started", flush=True)
        # Python would exit by the signal after an eval of text that it interrupts.
        eval(compile(read, "read", "eval"))
    except KeyboardInterrupt:
        print("interrupted", flush=True)
print("total", session.sql("SELECT sum(id) AS n FROM read_tensors('t.arrow')")[0]["n"])
"""
MODULE = [sys.executable, "-m", "tensql"]


@pytest.fixture
def start(tmp_path):
    write(pa.table({"id": IDS}), tmp_path / "t.arrow")
    programs = []

    def started(*arguments, terminal=False, **variables):
        programs.append(Program(arguments, tmp_path, terminal, variables))
        return programs[-1]

    yield started
    for program in programs:
        program.stop()


def test_ctrl_c_stops_each_way_of_reading_and_the_session_goes_on(start):
    reads = [
        *(f"frame.{call}" for call in ["to_arrow()", "to_numpy()", "show()", "_repr_html_()"]),
        "frame[0]",
        "next(frame.batches(1, shuffle=True))",
        "session.sql('CREATE TABLE made AS ' + sys.argv[1])",
        "session.register('made', frame)",
    ]
    python = start(sys.executable, "-c", PYTHON, ENDLESS, *reads)
    python.read(60, until="started\n")
    for following in ["started"] * (len(reads) - 1) + [f"total {TOTAL}"]:
        python.read(0.3)
        python.interrupt()
        python.read(10, until=f"^interrupted\n{following}\n")
    assert python.process.wait(10) == 0


def test_ctrl_c_stops_a_join_that_has_read_all_its_input(start):
    query = "SELECT sum((a.value + b.value + c.value) % 7) FROM range(8000) a, range(8000) b, range(8000) c"
    python = start(sys.executable, "-c", PYTHON, query, "frame.to_arrow()")
    python.read(60, until="started\n")
    python.read(0.3)
    python.interrupt()
    python.read(10, until=f"^interrupted\ntotal {TOTAL}\n")


def test_python_shows_a_bar_and_clears_it(start):
    python = start(sys.executable, "-c", PYTHON, ENDLESS, "frame.to_arrow()", terminal=True)
    python.read(20, until=BAR)
    python.interrupt()
    python.read(10, until=rf"{TOTAL}\s*\n")
    assert python.screen().split() == ["started", "interrupted", "total", TOTAL]


@pytest.mark.parametrize("command", [[COMMAND], MODULE], ids=["binary", "module"])
def test_the_shell_shows_a_bar_and_goes_on_after_ctrl_c(start, command):
    shell = start(*command, "--threads", "1", terminal=True)
    shell.read(60, until="tensql> ")
    os.write(shell.end, f"{ENDLESS};\n".encode())
    shell.read(20, until=BAR)
    shell.interrupt()
    shell.read(10, until="(?s)stopped.*tensql> ")
    os.write(shell.end, b"SELECT sum(id) FROM read_tensors('t.arrow');\n")
    shell.read(10, until=TOTAL)
    assert not re.search(BAR, shell.screen())


@pytest.mark.parametrize("command", [[COMMAND], MODULE], ids=["binary", "module"])
def test_a_script_shows_a_bar_and_ends_at_ctrl_c(start, command):
    script = start(*command, "--threads", "1", "-c", ENDLESS, terminal=True)
    script.read(20, until=BAR)
    script.interrupt()
    assert script.process.wait(10) in (-signal.SIGINT, 128 + signal.SIGINT)


def test_where_there_is_no_bar(start):
    python = [sys.executable, "-c", PYTHON, ENDLESS]
    command = [COMMAND, "--threads", "1", "--format", "csv", "-c", f"SELECT 1 AS started; {ENDLESS}"]
    programs = [
        start(*python, "frame.to_arrow()"),
        start(*python, "frame.to_arrow()", terminal=True, TENSQL_PROGRESS="0"),
        start(*python, "next(frame.batches(1))", terminal=True),
        start(*python, "pyarrow.table(frame)", terminal=True),
        start(*command),
        start(*command, terminal=True, TENSQL_PROGRESS="0"),
    ]
    for program in programs:
        program.read(60, until="started")
    time.sleep(LONG)
    for program in programs:
        program.read(0)
        assert program.process.poll() is None
        assert program.text.split() in (["started"], ["started", "1"]), program.process.args


def test_the_module_is_the_command():
    def run(*arguments, stdin=""):
        return subprocess.run([*MODULE, *arguments], input=stdin, capture_output=True, text=True, timeout=60)

    done = run("--format", "json", stdin="SELECT tensor([1, 2]) * 3 AS x")
    assert (done.returncode, json.loads(done.stdout), done.stderr) == (0, [{"x": [3, 6]}], "")
    for arguments, status, cause in [(["-c", "FROM absent"], 1, "absent"), (["--odd"], 2, "Usage: tensql")]:
        failed = run(*arguments)
        assert (failed.returncode, failed.stdout) == (status, "")
        assert cause in failed.stderr
        assert "Traceback" not in failed.stderr
