"""Runs the manual's SQL, Python and shell examples. The blocks of one page share a session and a namespace.

In an SQL block, the comments straight after a statement are the rows that it gives, with `|` between cells,
or the start of its error. In a console block, the lines after a `$` are what that command prints, with `…`
for any text. The Rust tests run the examples of docs/functions.md.
"""

import re
import runpy
import shlex
import subprocess

import pytest
import tensql
from support import COMMAND, ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/functions.md"})]
BLOCK = re.compile(r"^```(sql|python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
STATEMENT = re.compile(r"(.+?);\n((?:-- [^\n]*\n)*)", re.DOTALL)


def shown_rows(frame, capsys):
    capsys.readouterr()
    frame.show()
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    return [" ".join(line.strip("|").split()) for line in lines[1:]]


def run_sql(block, session, capsys):
    assert not STATEMENT.sub("", block).strip(), f"a statement has no semicolon:\n{block}"
    for statement, comments in STATEMENT.findall(block):
        expected = [line.removeprefix("-- ") for line in comments.splitlines()]
        if expected and expected[0].startswith("error: "):
            with pytest.raises(tensql.Error, match="^" + re.escape(expected[0].removeprefix("error: "))):
                session.sql(statement).to_arrow()
        elif expected:
            assert shown_rows(session.sql(statement), capsys) == expected, statement
        else:
            session.sql(statement).to_arrow()


def run_console(block):
    before, *examples = re.split(r"^\$ ", block, flags=re.MULTILINE)
    assert not before, f"a console block must start with a command:\n{block}"
    for example in examples:
        line, _, expected = example.partition("\n")
        program, *arguments = shlex.split(line)
        assert program == "tensql", line
        done = subprocess.run([COMMAND, *arguments], capture_output=True, encoding="utf-8", timeout=120)
        printed = (done.stdout + done.stderr).strip()
        pattern = ".*".join(map(re.escape, expected.strip().split("…")))
        assert re.fullmatch(pattern, printed, re.DOTALL), f"{line}\n{printed}"
        assert (done.returncode != 0) == ("error: " in expected), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, session, capsys, monkeypatch, tmp_path):
    # The README is for those who have only installed the package, so its examples get an empty folder.
    monkeypatch.chdir(tmp_path if page == README else ROOT)
    text, namespace = page.read_text(encoding="utf-8"), {}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "sql":
            run_sql(code, session, capsys)
        elif language == "console":
            run_console(code)
        else:
            # The blank lines give a traceback the page's own line numbers.
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + code, str(page), "exec"), namespace)


def test_each_python_example_of_the_readme_stands_alone_and_prints_its_comments(capsys):
    blocks = [code for kind, code in BLOCK.findall(README.read_text(encoding="utf-8")) if kind == "python"]
    assert blocks
    for code in blocks:
        exec(code, {})
        assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code), code


def test_the_charts_show_the_recorded_benchmarks():
    for name, draw in runpy.run_path(str(ROOT / "benches/chart.py"))["CHARTS"].items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == draw(), "run `python benches/chart.py`"
