"""A cluster answers only those who have its key, and what it sends and keeps is private."""

import contextlib
import os
import shutil
import signal
import socket
import ssl
import stat
import subprocess
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
import tensql
from clusters import Cluster
from support import assert_mentions, refused, run, write

# What a client of gRPC sends first: the preface of HTTP/2, and empty settings.
GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def answers_http2(connection):
    """A server of HTTP/2 starts with its settings: a frame of type 4."""
    try:
        connection.sendall(GREETING)
        return connection.recv(64)[3:4] == b"\x04"
    except (ConnectionError, ssl.SSLError):
        return False


def opened(url, folder):
    session = tensql.Session(threads=2, cluster=url)
    for shard in range(2):
        write(pa.table({"k": np.arange(50) % 5}), folder / f"private-{shard}.arrow")
    session.register("t", folder / "private-*.arrow")
    return session


def counts(session):
    return session.sql("SELECT count(*) AS n FROM t GROUP BY k").to_arrow()["n"].to_pylist()


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    folder, rows, tasks = tmp_path_factory.mktemp("ports"), free_port(), free_port()
    with Cluster(folder, 0) as cluster:
        cluster.add_executor(rows=rows, tasks=tasks)
        assert counts(opened(cluster.url, folder)) == [20] * 5
        yield {"scheduler": int(cluster.url.rpartition(":")[2]), "rows": rows, "tasks": tasks}


@pytest.mark.parametrize("port", ["scheduler", "rows", "tasks"])
@pytest.mark.parametrize("client", ["plain", "no certificate", "another certificate"])
def test_every_port_refuses_a_client_without_the_key(ports, port, client, tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.set_alpn_protocols(["h2"])
    if client == "another certificate":
        if not shutil.which("openssl"):
            pytest.skip("openssl makes the certificate")
        make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=stranger -keyout key -out certificate"
        subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
        tls.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    with (
        socket.create_connection(("127.0.0.1", ports[port]), timeout=30) as plain,
        plain if client == "plain" else tls.wrap_socket(plain) as connection,
    ):
        assert not answers_http2(connection)


def test_the_scheduler_makes_a_private_key_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TENSQL_CLUSTER_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    key = tmp_path / ".config/tensql/cluster.key"
    with Cluster(tmp_path, 1) as cluster:
        assert (mode(key), mode(key.parent)) == (0o600, 0o700)
        assert counts(opened(cluster.url, tmp_path)) == [20] * 5
    made = key.read_bytes()
    with Cluster(tmp_path, 0):
        assert key.read_bytes() == made


@pytest.mark.parametrize(
    ("text", "words"), [(None, "copy the scheduler's"), ("short", "at least 32"), ("x" * 40, "another key")]
)
def test_a_missing_or_wrong_key_is_named(ports, tmp_path, monkeypatch, text, words):
    key = tmp_path / "other.key"
    if text:
        key.write_text(text)
    monkeypatch.setenv("TENSQL_CLUSTER_KEY", str(key))
    with refused(key, words):
        tensql.Session(cluster=f"df://127.0.0.1:{ports['scheduler']}")
    done = run("executor", f"--scheduler-port={ports['scheduler']}", "--scheduler-connect-timeout-seconds=0")
    assert done.returncode == 1
    assert_mentions(done.stderr, [key, words])


def test_a_key_that_was_pasted_into_an_editor(ports, tmp_path, monkeypatch):
    with open(os.environ["TENSQL_CLUSTER_KEY"]) as original:
        (tmp_path / "pasted.key").write_text(f"{original.read().strip()}\r\n\r\n", "utf-8-sig")
    monkeypatch.setenv("TENSQL_CLUSTER_KEY", str(tmp_path / "pasted.key"))
    assert counts(opened(f"df://127.0.0.1:{ports['scheduler']}", tmp_path)) == [20] * 5


@contextlib.contextmanager
def relay(port):
    """Another port that leads to `port`, and all the bytes that pass."""
    seen, sockets = bytearray(), [socket.create_server(("127.0.0.1", 0))]

    def forward(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                seen.extend(data)
                sink.sendall(data)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                ends = [sockets[0].accept()[0], socket.create_connection(("127.0.0.1", port))]
                sockets.extend(ends)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=forward, args=pair, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    try:
        yield sockets[0].getsockname()[1], seen
    finally:
        for each in sockets:
            each.close()


def test_a_query_is_encrypted(ports, tmp_path):
    with relay(ports["scheduler"]) as (port, seen):
        assert counts(opened(f"df://127.0.0.1:{port}", tmp_path)) == [20] * 5
    assert len(seen) > 1000
    assert b"private-" not in seen


def test_what_an_executor_keeps_is_private(tmp_path):
    with Cluster(tmp_path, 1) as cluster:
        session, modes = opened(cluster.url, tmp_path), {}
        query = threading.Thread(target=lambda: [counts(session) for _ in range(5)])
        query.start()
        while query.is_alive():
            with contextlib.suppress(FileNotFoundError):
                modes.update((path, mode(path)) for path in cluster.work_dir(0).rglob("*"))
            time.sleep(0.001)
    assert any(path.suffix == ".arrow" for path in modes)
    assert not {path: oct(bits) for path, bits in modes.items() if bits & 0o077}


def test_an_executor_that_was_dropped_for_silence_fails(tmp_path):
    with Cluster(tmp_path, 1, scheduler_flags=["--executor-timeout-seconds=3"]) as cluster:
        session, executor = opened(cluster.url, tmp_path), cluster.executors[0]
        executor.send_signal(signal.SIGSTOP)
        with refused("has no executors"):
            counts(session)
        executor.send_signal(signal.SIGCONT)
        assert executor.wait(60) == 1


def test_an_executor_that_is_told_to_stop_succeeds(tmp_path):
    with Cluster(tmp_path, 1) as cluster:
        cluster.executors[0].terminate()
        assert cluster.executors[0].wait(60) == 0
