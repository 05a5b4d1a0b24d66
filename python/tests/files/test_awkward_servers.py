"""Servers that refuse, stall or fail, the Hub, and writing to S3. All are on the loopback address."""

import json
import subprocess
import time
from contextlib import suppress
from urllib.parse import parse_qs, quote, unquote, urlsplit

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensql
from saving import save
from servers import Handler, forget_outside_settings, s3_server, web_server
from support import COMMAND, assert_rows, column, records, refused

LARGE = np.random.default_rng(0).random((300, 1000))


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    forget_outside_settings(monkeypatch)
    monkeypatch.delenv("HF_TOKEN", raising=False)


def serve(folder, answer, **settings):
    """`answer(request)` may answer first, and then gives true."""

    class Awkward(Handler):
        def do_GET(self):
            if not answer(self):
                super().do_GET()

        do_HEAD = do_GET

    return web_server(folder, handler=Awkward, **settings)


def reply(request, status, body=b"", **headers):
    request.send_response(status)
    for name, value in {"Content-Length": len(body), **headers}.items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(body)
    return True


@pytest.mark.parametrize("rows", [0, 1, 300])
def test_a_presigned_url_is_asked_only_with_get_and_as_it_is_spelt(session, tmp_path, rows):
    (tmp_path / "a").mkdir()
    save(tmp_path / "a/t.npy", data=LARGE[:rows])
    signed = "/a%2Ft.npy?Signature=x%2By%3D"
    with serve(tmp_path, lambda r: (r.command, r.path) != ("GET", signed) and reply(r, 403)) as server:
        assert_rows(column(session, f"FROM '{server.url}{signed}'"), LARGE[:rows])
        with refused("403"):
            column(session, f"FROM '{server.url}{signed}wrong'")


def test_a_missing_optional_file_may_be_forbidden(session, tmp_path):
    datasets.Dataset.from_dict({"id": [1, 2]}).save_to_disk(tmp_path / "t")
    with serve(tmp_path, lambda r: not (tmp_path / r.path[1:]).is_file() and reply(r, 403)) as server:
        assert column(session, f"FROM '{server.url}/t'").to_pylist() == [1, 2]
        with refused("403"):
            column(session, f"FROM '{server.url}/other'")


def test_a_body_may_take_more_than_30_seconds(session, tmp_path):
    def dribble(request):
        reply(request, 200, **{"Content-Length": 32 * 9})
        for _ in range(32):
            time.sleep(1)
            request.wfile.write(b'{"a": 1}\n')
        return True

    with serve(tmp_path, dribble) as server:
        assert column(session, f"FROM '{server.url}/t.jsonl'").to_pylist() == [1] * 32


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified", None])
@pytest.mark.parametrize("fault", ["503", "no answer", "half a body"])
def test_every_other_request_fails(session, tmp_path, fault, validator):
    save(tmp_path / "t.npy", data=LARGE)
    seen = set()

    def flaky(request):
        is_first = (wanted := request.headers["Range"]) not in seen
        seen.add(wanted)
        request.server.dying = is_first and fault == "half a body" and len(seen) < 8
        return is_first and fault != "half a body" and (fault == "no answer" or reply(request, 503))

    with serve(tmp_path, flaky, validator=validator) as server:
        assert_rows(column(session, f"FROM '{server.url}/t.npy'"), LARGE)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It lists two entries to a page, and sends requests for files on to another server."""
    for revision, start in [("main", 0), ("refs/convert/parquet", 100)]:
        (folder := tmp_path / revision / "data").mkdir(parents=True)
        for number, split in enumerate(["train-00000", "train-00001", "test-00000"]):
            pq.write_table(pa.table({"id": [start + number]}), folder / f"{split}-of-00002.parquet")
    save(tmp_path / "main/é 1.bin.npy", data=LARGE)

    def answer(request):
        url = urlsplit(request.path)
        if request.headers["Authorization"] != "Bearer token":
            return reply(request, 401)
        if not url.path.removeprefix("/api").startswith("/datasets/me/set/"):
            return reply(request, 404)
        kind, revision, *parts = url.path.split("/me/set/")[1].split("/")
        root = tmp_path / unquote(revision)
        path, query = root.joinpath(*map(unquote, parts)), parse_qs(url.query)
        if kind == "resolve" and path.is_file():
            return reply(request, 302, Location=f"{storage.url}/{quote(str(path.relative_to(tmp_path)))}")
        if kind == "resolve" or not path.is_dir():
            return reply(request, 404)
        found = sorted(path.rglob("*") if query["recursive"] == ["true"] else path.iterdir())
        start = int(query.get("cursor", [0])[0])
        page = [
            {"type": "directory" if entry.is_dir() else "file", "path": str(entry.relative_to(root))}
            for entry in found[start : start + 2]
        ]
        more = f'<{server.url}{url.path}?recursive={query["recursive"][0]}&cursor={start + 2}>; rel="next"'
        return reply(
            request, 200, json.dumps(page).encode(), **({"Link": more} if found[start + 2 :] else {})
        )

    def without_token(request):
        return ("Authorization" in request.headers or "Referer" in request.headers) and reply(request, 400)

    with serve(tmp_path, without_token, validator="ETag") as storage, serve(tmp_path, answer) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "token")
        yield tmp_path / "main"


def test_the_hub(session, hub, monkeypatch):
    def ids(path, options="NULL"):
        return column(session, f"FROM read_tensors('hf://datasets/me/{path}', NULL, {options})").to_pylist()

    assert_rows(column(session, "FROM 'hf://datasets/me/set/é 1.bin.npy'"), LARGE)
    (hub / "é 1.bin.npy").unlink()
    assert ids("set", "{split: 'train'}") == ids("set/data/train*") == [0, 1]
    assert ids("set@refs/convert/parquet/data", "{split: 'test'}") == [102]
    assert ids("set@refs%2Fconvert%2Fparquet/**/*.parquet") == [102, 100, 101]
    with refused("hf://datasets/me/set", "test, train"):
        ids("set")
    with refused("hf://datasets/me/other", "no such"):
        ids("other")
    monkeypatch.delenv("HF_TOKEN")
    with refused("401", "HF_TOKEN"):
        ids("set")


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("minio")) as bucket:
        yield bucket


@pytest.fixture
def bucket(no_outside_settings, minio, monkeypatch):
    minio.sign_in(monkeypatch)
    return minio


def test_s3s_folder_markers(session, bucket, tmp_path):
    pq.write_to_dataset(pa.table({"id": [1, 2], "k": [3, 4]}), tmp_path, ["k"])
    for marker in ["", "k=3/", "k=5/", "empty.parquet/", "k=4_$folder$", "_SUCCESS"]:
        bucket.put(f"marked.parquet/{marker}", b"")
    bucket.put_folder(tmp_path, "marked.parquet/")
    for path in ["", "/", "/**/*.parquet"]:
        found = records(session, f"FROM '{bucket.url}/marked.parquet{path}'")
        assert found == [{"id": 1, "k": 3}, {"id": 2, "k": 4}]


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow", "t.npz", "t.jsonl.gz"])
def test_copy_to_s3_replaces_an_object_or_leaves_it(session, bucket, name):
    session.register("t", {"id": np.arange(3), "x": LARGE[:3]})
    url = f"{bucket.url}/out/{name}"
    session.sql(f"COPY (FROM t LIMIT 1) TO '{url}'")
    session.sql(f"COPY t TO '{url}'")
    with refused("zero"):
        session.sql(f"COPY (SELECT 1 / (id - 2) AS id FROM t) TO '{url}'")
    assert_rows(column(session, f"SELECT x FROM '{url}'"), LARGE[:3])


def test_a_killed_copy_to_s3_is_not_read_as_whole(session, bucket):
    url, count = f"{bucket.url}/killed/", 3000
    rows = "SELECT value AS id, value AS k FROM range({})"
    copy = f"COPY ({rows}) TO '{url}' STORED AS PARQUET PARTITIONED BY (k)"
    session.sql(copy.format(3))
    assert len(session.sql(f"FROM '{url}'")) == 3
    with subprocess.Popen([COMMAND, "-c", f"{copy.format(count)} OPTIONS (mode 'append')"]) as process:
        while process.poll() is None:
            with suppress(tensql.Error):
                session.sql(f"FROM '{url}k=9/'")
                process.kill()
    assert process.returncode < 0
    with refused("has not finished", "_unfinished-"):
        session.sql(f"FROM '{url}'")


def test_a_large_object_goes_up_in_parts(session, bucket):
    session.register("t", {"x": np.tile(LARGE, (8, 1))})
    session.sql(f"COPY t TO '{bucket.url}/large.npy'")
    assert_rows(column(session, f"FROM '{bucket.url}/large.npy'"), np.tile(LARGE, (8, 1)))


@pytest.mark.parametrize("how", ["PARQUET", "PARQUET PARTITIONED BY (k)", "DATASETS"])
def test_several_files_need_an_empty_prefix_or_append(session, bucket, how):
    url = f"{bucket.url}/several-{len(how)}/"
    copy = f"COPY (SELECT {{}} AS id, 7 AS k) TO '{url}' STORED AS {how}"
    session.sql(copy.format(1))
    with refused("already holds"):
        session.sql(copy.format(2))
    with refused("empty prefix"):
        session.sql(f"{copy.format(2)} OPTIONS (mode 'replace')")
    if how != "DATASETS":
        session.sql(f"{copy.format(2)} OPTIONS (mode 'append')")
    assert records(session, f"FROM '{url}'") == [
        {"id": n, "k": 7} for n in ([1] if how == "DATASETS" else [1, 2])
    ]
