"""No message or plan shows a URL's query or password, but each still names its host and path."""

import json
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pytest
import tensql
from servers import Handler, forget_outside_settings, free_address, web_server
from support import assert_mentions, assert_rows, column, run, write

PASSWORD, SIGNATURE, TOKEN = "hunter2", "5ec2e75161", "70ce27e47"
QUERY = f"X-Amz-Signature={SIGNATURE}&X-Amz-Security-Token=a%2F{TOKEN}"
ROWS = np.arange(24).reshape(4, 2, 3)
# Over 1 MiB, so that it is fetched by ranges.
LARGE = np.arange(200_000).reshape(100, 2000)


class Failing(Handler):
    """The first part of a path may name a way to fail."""

    def do_GET(self):
        way, _, rest = urlsplit(self.path).path[1:].partition("/")
        if way.isdigit():
            return self.send_error(int(way))
        if way == "hang-up":
            return None
        if way == "echo" and self.command == "GET":
            # As S3 does, when a signature is wrong.
            return self.send_error(403, explain=f"SignatureProvided: {SIGNATURE}, in {self.path}")
        if way in ("moved", "loop"):
            self.send_response(302)
            self.send_header("Location", f"/{rest}?{QUERY}" if way == "moved" else self.path)
            return self.end_headers()
        return super().do_GET()

    do_HEAD = do_GET


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "echo").mkdir()
    for name, rows in [("x.npy", ROWS), ("echo/x.npy", ROWS), ("large.npy", LARGE)]:
        np.save(folder / name, rows)
    (folder / "damaged.npy").write_bytes((folder / "x.npy").read_bytes()[:-9])
    (folder / "x.unknown").write_text("no format that is known")
    write(pa.table({"data": [[[1], [2, 3]]]}), folder / "ragged.parquet")
    write(pa.table({"id": [1, 2]}), folder / "x.parquet")
    return folder


@pytest.fixture
def server(folder, monkeypatch):
    forget_outside_settings(monkeypatch)
    with web_server(folder, handler=Failing) as server:
        server.host = f"127.0.0.1:{server.server_port}"
        yield server


def signed(host, path, scheme="http"):
    return f"{scheme}://user:{PASSWORD}@{host}/{path}?{QUERY}"


def assert_safe(text, *words):
    for secret in PASSWORD, SIGNATURE, TOKEN, "x-amz-signature":
        assert secret not in text.lower(), text
    assert_mentions(text, words)


def everything_in(error):
    """What a traceback or a log could show of an exception and of those behind it."""
    if error is None:
        return ""
    parts = [str(error), repr(error), *getattr(error, "__notes__", [])]
    return "\n".join([*parts, everything_in(error.__cause__), everything_in(error.__context__)])


def failure(action):
    with pytest.raises(Exception) as caught:
        action()
    return everything_in(caught.value)


def in_python(statements):
    """Whether the statements ran, and all that they gave."""
    session, shown = tensql.Session(threads=2), []
    try:
        for statement in statements:
            frame = session.sql(statement)
            shown += [repr(frame), str(frame.schema), str(frame.to_arrow().to_pylist()), frame._repr_html_()]
    except tensql.Error as error:
        return False, "\n".join([*shown, everything_in(error)])
    return True, "\n".join(shown)


def in_the_command(statements):
    done = run(*(part for statement in statements for part in ("-c", statement)))
    assert done.returncode in (0, 1), done.stderr
    return done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(params=[in_python, in_the_command], ids=["python", "command"])
def attempt(request):
    return lambda *statements: request.param(statements)


def test_the_server_still_gets_the_query(session, server):
    for name, rows in [("x.npy", ROWS), ("large.npy", LARGE)]:
        url = signed(server.host, name)
        session.register("t", url)
        for source in ["t", f"'{url}'", f"read_tensors('{url}')"]:
            assert_rows(column(session, f"SELECT data FROM {source}"), rows)
    assert {urlsplit(request).query for request in server.requests} == {QUERY}


def test_urls_that_differ_only_in_their_query_are_two_tables(session, server):
    first, second = (f"{server.url}/x.npy?version={number}" for number in (1, 2))
    found = column(session, f"SELECT data FROM '{first}' UNION ALL SELECT data FROM '{second}'")
    assert len(found) == 2 * len(ROWS)
    assert {urlsplit(request).query for request in server.requests} == {"version=1", "version=2"}


def test_a_url_that_is_a_value_is_kept(session, server):
    url = signed(server.host, "x.npy")
    assert column(session, f"SELECT '{url}' AS link").to_pylist() == [url]


BAD_PATHS = [
    "absent.npy",
    "401/x.npy",
    "403/x.npy",
    "500/x.npy",
    "echo/x.npy",
    "hang-up/x.npy",
    "moved/403/x.npy",
    "loop/x.npy",
    "damaged.npy",
    "ragged.parquet",
    "x.unknown",
    "*.npy",
    "folder",
]


@pytest.mark.parametrize("path", BAD_PATHS)
def test_a_file_that_cannot_be_read(attempt, server, path):
    ran, shown = attempt(f"SELECT * FROM read_tensors('{signed(server.host, path)}')")
    assert not ran
    assert_safe(shown, server.host, path)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_refused_connection(attempt, monkeypatch, scheme):
    forget_outside_settings(monkeypatch)
    host = free_address()
    ran, shown = attempt(f"SELECT * FROM '{signed(host, 'x.npy', scheme)}'")
    assert not ran
    assert_safe(shown, host, "x.npy")


@pytest.mark.parametrize(
    "url",
    [
        signed("{}", "x.npy", "ftp"),
        signed("{}", "403/x.npy", "HTTP"),
        signed("{}", "a//x.npy"),
        signed("{}x", "x.npy"),
        f"http://user:{PASSWORD}@{{}}/403/x.npy",
        f"http://user:p%40ss'{PASSWORD}@{{}}/403/x.npy",
        f"http://{{}}/403/x.npy?{SIGNATURE}",
        f"http://{{}}/403/x.npy?name=it's (a, b) &sig={SIGNATURE}",
    ],
    ids=["scheme", "capitals", "path", "port", "password", "odd password", "bare query", "odd query"],
)
def test_an_unusual_url(attempt, server, url):
    quoted = url.format(server.host).replace("'", "''")
    ran, shown = attempt(f"SELECT * FROM read_tensors('{quoted}')")
    assert not ran
    assert_safe(shown, server.host, "x.npy")


MISTAKES = {
    "col_cfg": "SELECT * FROM read_tensors('{}', 'data: {{dyndim: 1}}')",
    "col_cfg's column": "SELECT * FROM read_tensors('{}', 'absent: {{dyn_dim: 1}}')",
    "a URL as col_cfg": "SELECT * FROM read_tensors('tests/data/gpt2', '{}')",
    "an option": "SELECT * FROM read_tensors('{}', NULL, {{splt: 'test'}})",
    "a format": "SELECT * FROM read_tensors('{}', NULL, {{format: 'parquet'}})",
    "too many arguments": "SELECT * FROM read_tensors('{}', NULL, NULL, 4)",
    "a list of URLs": "SELECT * FROM read_tensors(['{}'])",
    "another function": "SELECT * FROM read_tensor('{}')",
    "syntax at the URL": "SELECT * FROM t x '{}'",
    "syntax after it": "SELECT * FROM '{}' WHERE",
    "an open quote": "SELECT * FROM '{}",
    "no quotes": "SELECT * FROM {}",
    "double quotes": 'SELECT absent FROM "{}"',
    "a missing column": "SELECT absent FROM '{}'",
    "a misspelt column": "SELECT dta FROM '{}'",
    "a missing column of the function": "SELECT absent FROM read_tensors('{}')",
    "an ambiguous column": "SELECT data FROM '{0}', read_tensors('{0}')",
    "the same table twice": "SELECT * FROM '{0}', '{0}'",
    "a repeated column": "SELECT data, data FROM '{}'",
    "grouping": "SELECT data, count(*) FROM '{}'",
    "a type": "SELECT data + 'text' FROM '{}'",
    "a condition": "SELECT 1 FROM '{}' WHERE data",
    "a dimension": "SELECT tensor_sum(data, 'absent') FROM '{}'",
    "an index": "SELECT tensor_select(data, 0, tensor_sum(data)) FROM '{}'",
    "unbatch": "SELECT * FROM unbatch(read_tensors('{}'), 'absent')",
    "correlation": "SELECT (SELECT value FROM range(3) WHERE value < tensor_sum(data)) FROM '{}'",
    "an unsupported statement": "ALTER TABLE t ADD COLUMN c TEXT DEFAULT '{}'",
    "an insert": "INSERT INTO '{0}' SELECT * FROM '{0}'",
    "a description": 'DESCRIBE "{}"',
    "a drop": "DROP TABLE '{}'",
}


@pytest.mark.parametrize("statement", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_in_a_statement_that_holds_a_url(attempt, server, statement):
    ran, shown = attempt(statement.format(signed(server.host, "x.npy")))
    assert not ran
    assert_safe(shown)


@pytest.mark.parametrize(
    "statement",
    [
        "COPY (SELECT 1 AS id) TO '{}'",
        "COPY (SELECT 1 AS id) TO '{}' STORED AS PARQUET",
        "COPY (SELECT 1 AS id, 2 AS part) TO '{}' STORED AS CSV PARTITIONED BY (part)",
        "COPY (SELECT tensor([1, 2]) AS x) TO '{}' STORED AS NPY",
        "COPY (SELECT tensor([1, 2]) AS x) TO '{}' STORED AS CSV",
        "CREATE EXTERNAL TABLE t STORED AS TENSORS LOCATION '{}'",
        "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{}'",
    ],
)
def test_a_url_that_cannot_be_written_or_made_a_table(attempt, server, statement):
    ran, shown = attempt(statement.format(signed(server.host, "403/x.parquet")))
    assert not ran
    assert_safe(shown)


EXPLAINS = ["EXPLAIN", "EXPLAIN ANALYZE", "EXPLAIN VERBOSE", "EXPLAIN FORMAT indent", "EXPLAIN FORMAT pgjson"]
SOURCES = {"quoted": "'{}'", "function": "read_tensors('{}')", "table": "t", "view": "v"}


def declarations(url):
    table = f"CREATE EXTERNAL TABLE t STORED AS TENSORS LOCATION '{url}'"
    return [table, f"CREATE VIEW v AS SELECT data FROM '{url}'"]


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_plans(attempt, server, source):
    url = signed(server.host, "x.npy")
    query = f"SELECT max(tensor_sum(data)) FROM {source.format(url)} WHERE tensor_max(data) > 0"
    ran, shown = attempt(*declarations(url), *(f"{explain} {query}" for explain in EXPLAINS))
    assert ran, shown
    assert_safe(shown, server.host, "x.npy")


def test_a_plan_drawn_as_a_tree(attempt, server):
    query = f"SELECT tensor_sum(data) FROM '{signed(server.host, 'x.npy')}'"
    ran, shown = attempt(f"EXPLAIN FORMAT tree {query}")
    assert ran, shown
    # A box may break a line anywhere.
    assert_safe("".join(filter(str.isalnum, shown.replace("\\n", ""))))


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_the_names_of_computed_columns(attempt, server, source):
    url = signed(server.host, "x.npy")
    query = f"SELECT tensor_sum(data), data + 1 FROM {source.format(url)}"
    ran, shown = attempt(*declarations(url), query, f"DESCRIBE {query}")
    assert ran, shown
    assert_safe(shown)


def test_a_written_file_holds_no_secret(session, server, tmp_path):
    session.sql(f"COPY (SELECT tensor_sum(data) FROM '{signed(server.host, 'x.npy')}') TO '{tmp_path}/t.csv'")
    assert_safe((tmp_path / "t.csv").read_text())


@pytest.mark.parametrize(
    "statement",
    [
        "SHOW TABLES",
        "SHOW CREATE TABLE t",
        "SHOW CREATE TABLE v",
        "SELECT * FROM information_schema.views",
        "SELECT * FROM information_schema.columns",
        "EXPLAIN CREATE VIEW w AS SELECT * FROM read_tensors('{}')",
    ],
)
def test_the_catalogue(attempt, server, statement):
    url = signed(server.host, "x.npy")
    ran, shown = attempt(*declarations(url), f"SELECT 1 FROM '{url}'", statement.format(url))
    assert ran, shown
    assert_safe(shown)


def test_pythons_own_ways_to_open_a_url(session, server):
    for path, col_cfg in [("403/x.npy", None), ("damaged.npy", None), ("x.npy", {"data": {"dyndim": 1}})]:
        url, words = signed(server.host, path), ["dyndim"] if col_cfg else [server.host, path]
        assert_safe(failure(lambda url=url, cfg=col_cfg: session.register("t", url, cfg)), *words)
        assert_safe(failure(lambda url=url, cfg=col_cfg: tensql.scan_polars(url, cfg)), *words)
    assert_safe(failure(lambda: session.table(signed(server.host, "403/x.npy"))))
    # The arguments the wrong way round.
    assert_safe(failure(lambda: session.register(signed(server.host, "x.npy"), 3)))


READS = {
    "to_arrow": lambda frame: frame.to_arrow(),
    "to_numpy": lambda frame: frame.to_numpy(),
    "a row": lambda frame: frame[50],
    "batches": lambda frame: list(frame.batches(10)),
    "a stream": pa.table,
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_signature_that_expires_after_the_file_is_opened(session, server, read):
    class Expired(Handler):
        def do_GET(self):
            self.send_error(403)

    session.register("t", signed(server.host, "large.npy"))
    server.RequestHandlerClass = Expired
    assert_safe(failure(lambda: read(session.table("t"))), server.host, "large.npy", "403")


def test_what_python_shows_of_frames_and_batches(session, server, capsys):
    url = signed(server.host, "x.npy")
    session.register("t", url)
    frame = session.sql(f"SELECT tensor_sum(data) FROM '{url}'")
    frame.show()
    shown = [session, session.table("t"), frame, frame.batches(2), frame[0], frame.to_polars().columns]
    assert_safe(repr(shown) + capsys.readouterr().out + tensql.scan_polars(url).explain())
    assert_safe(failure(lambda: frame["absent"]))
    assert_safe(failure(lambda: list(frame.batches(2, bucket_by="absent"))))


@pytest.mark.parametrize("format", ["table", "json"])
@pytest.mark.parametrize(
    ("action", "path", "rest", "status"),
    [
        ("inspect", "x.npy", [], 0),
        ("inspect", "403/x.npy", [], 1),
        ("inspect", "damaged.npy", [], 1),
        ("inspect", "x.npy", ["--col-cfg", "data: {dyndim: 1}"], 1),
        ("check", "x.npy", ["{data: [2, 3]}"], 0),
        ("check", "x.npy", ["{data: [3, 3]}"], 1),
        ("check", "ragged.parquet", ["{data: [?, ?]}"], 1),
        ("check", "403/x.npy", ["{data: [2, 3]}"], 1),
    ],
)
def test_inspect_and_check(server, action, path, rest, status, format):
    done = run(action, signed(server.host, path), *rest, "--format", format)
    assert done.returncode == status, done.stderr
    assert_safe(done.stdout + done.stderr, *[server.host, path] * (status == 1 and "--col-cfg" not in rest))
    if format == "json" and status == 0:
        json.loads(done.stdout)


@pytest.mark.parametrize(
    "arguments",
    [["{}"], ["-f", "{}"], ["inspect", "a.npy", "{}"], ["check", "tests/data/gpt2", "{}"]],
    ids=str,
)
def test_a_url_in_the_wrong_place_on_the_command_line(server, arguments):
    done = run(*(argument.format(signed(server.host, "403/x.npy")) for argument in arguments))
    assert done.returncode in (1, 2)
    assert_safe(done.stdout + done.stderr)


@pytest.mark.parametrize("scheme", ["df", "ftp"])
def test_a_clusters_address(monkeypatch, scheme):
    forget_outside_settings(monkeypatch)
    host = free_address()
    url = signed(host, "", scheme)
    done = run("--cluster", url, "-c", "SELECT 1")
    assert done.returncode in (1, 2)
    assert_safe(done.stdout + done.stderr, host)
    assert_safe(failure(lambda: tensql.Session(cluster=url)), host)
