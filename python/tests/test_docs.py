"""Runs the manual's SQL and Python examples. The blocks of one page share a session and a namespace.

In an SQL block, the comments straight after a statement are the rows that it gives, with `|` between cells,
or the start of its error. The Rust tests run the examples of docs/functions.md.
"""

import re
from pathlib import Path

import pytest
import tensql

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/functions.md"})]
BLOCK = re.compile(r"^```(sql|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, session, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    text, namespace = page.read_text(encoding="utf-8"), {}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "sql":
            run_sql(code, session, capsys)
        else:
            # The blank lines give a traceback the page's own line numbers.
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + code, str(page), "exec"), namespace)
