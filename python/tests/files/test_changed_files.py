"""A file that changes gives all its old rows, all its new ones, or an error that names it.

No result points into a file.
"""

import faulthandler
import functools
import itertools
import multiprocessing
import os
import shutil
import signal
import sys
import traceback

import datasets
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import tensql
from saving import save
from servers import forget_outside_settings, s3_server, web_server
from support import assert_mentions, assert_rows, assert_same, column, fixed_column, refused, to_rows, write

FILES = ["t.npy", "t.npz", "deflated.npz", "t.safetensors", "t.jsonl", "t.parquet", "t.arrow", "t.arrows"]
STORES = [*FILES, "zstd.arrow", "t.datasets"]
CHANGES = ["same size", "longer", "shorter", "emptied", "renamed over", "deleted"]
# The shapes of rows. A medium file is fetched by ranges, and a large one is more than a scan reads ahead.
SMALL, MEDIUM, LARGE = (4, 4), (28, 28), (128, 192)
COUNTS = {"old": 240, "same size": 240, "longer": 300, "shorter": 180}
LONG_AGO = 1_500_000_000

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    forget_outside_settings(monkeypatch)


def in_a_child(test):
    """Runs a test in a process of its own, so that a crash or a hang fails that test alone."""

    @functools.wraps(test)
    def run(**arguments):
        def report():
            faulthandler.disable()
            try:
                test(**arguments)
                sender.send(None)
            except BaseException:
                sender.send(traceback.format_exc()[-4000:])

        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=report)
        child.start()
        child.join(60)
        status = child.exitcode
        child.kill()
        assert status == 0, "the process hangs" if status is None else f"the process ended with {status}"
        if failure := receiver.recv():
            pytest.fail(failure, pytrace=False)

    return run


@functools.cache
def rows_of(version, shape):
    """Numbers of 18 digits, of which the first tells the version. Rows rise by their first element."""
    digit, count = list(COUNTS).index(version) + 1, COUNTS[version]
    rows = np.random.default_rng(digit).integers(digit * 10**17, (digit + 1) * 10**17, (count, *shape))
    rows[:, 0, 0].sort()
    return rows


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    yield (folder := tmp_path_factory.mktemp("originals"))
    shutil.rmtree(folder)


@pytest.fixture
def store(originals, tmp_path):
    yield functools.partial(Store, originals, tmp_path)
    shutil.rmtree(tmp_path)


class Store:
    """A file, or a datasets folder, with its old rows."""

    def __init__(self, originals, folder, name, shape=SMALL):
        self.originals, self.path, self.shape = originals, folder / name, shape
        self.old = rows_of("old", shape)
        self.reset()

    def _contents(self, version):
        """Each file's place and bytes in a version, which is made once."""
        path = self.originals / f"{version} {self.shape}" / self.path.name
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            rows = rows_of(version, self.shape)
            table = pa.table({"data": fixed_column(rows, "int64", self.shape)})
            if path.suffix == ".datasets":
                features = datasets.Features(data=datasets.Array2D(self.shape, "int64"))
                datasets.Dataset.from_dict({"data": rows}, features).save_to_disk(path, num_shards=3)
            elif path.suffix == ".parquet":
                pq.write_table(table, path, row_group_size=30, compression=None, use_dictionary=False)
            elif path.suffix in (".arrow", ".arrows"):
                write(table, path, 30, "zstd" if path.stem == "zstd" else None)
            else:
                save(path, data=rows)
        if path.is_dir():
            return {self.path / file.name: file.read_bytes() for file in path.iterdir()}
        return {self.path: path.read_bytes()}

    def reset(self):
        """New files with an old time, so that a change shows even to a coarse clock."""
        for path, content in self._contents("old").items():
            path.parent.mkdir(exist_ok=True)
            path.unlink(missing_ok=True)
            path.write_bytes(content)
            os.utime(path, (LONG_AGO, LONG_AGO))

    def change(self, how):
        for path, content in self._contents(how if how in COUNTS else "same size").items():
            change(path, how, content)

    def allowed(self, how):
        """The rows that may be read after a change."""
        if how == "emptied" and self.path.suffix == ".jsonl":
            return [self.old, []]
        if how in ("emptied", "deleted"):
            return [self.old]
        return [self.old, rows_of(how if how in COUNTS else "same size", self.shape)]


def change(path, how, content):
    if how == "deleted":
        path.unlink()
    elif how == "renamed over":
        path.with_name(".new").write_bytes(content)
        path.with_name(".new").replace(path)
    else:
        with path.open("r+b") as file:
            file.write(b"" if how == "emptied" else content)
            file.truncate()


def opened(source, threads=2):
    session = tensql.Session(threads=threads)
    session.sql("SET datafusion.execution.batch_size = 16")
    session.register("t", source)
    return session


def collected(session):
    yield from to_rows(session.table("t").to_arrow()["data"])


def computed(session):
    yield from session.sql("SELECT data + 1 AS data FROM t").to_numpy("data") - 1


def streamed(session):
    for batch in pa.RecordBatchReader.from_stream(session.table("t")):
        yield from to_rows(batch["data"])


def batched(session):
    for batch in session.table("t").batches(16):
        yield from batch["data"]


def shuffled(session):
    rows = (row for batch in session.table("t").batches(16, shuffle=True, seed=0) for row in batch["data"])
    first = next(rows)
    yield None
    yield from sorted([first, *rows], key=lambda row: row[0, 0])


def indexed(session):
    frame = session.table("t")
    count = len(frame)
    yield frame[0]["data"]
    for start in range(1, count, 40):
        yield from frame[start : start + 40]["data"]


def iterated(session):
    for row in session.table("t"):
        yield row["data"]


READERS = [collected, computed, streamed, batched, shuffled, indexed, iterated]


def assert_whole(rows, allowed, name, note=""):
    """Reads `rows` to its end. None is a pause."""
    try:
        found = [row for row in rows if row is not None]
    except (tensql.Error, pa.ArrowException, OSError) as error:
        assert name in str(error) and "panic" not in str(error), f"{note}: {error}"
    else:
        assert any(np.array_equal(found, rows) for rows in allowed), (
            f"{note}: {len(found)} wrong or mixed rows"
        )


def begun(rows):
    """The same rows, of which the first has been read."""
    return itertools.chain([next(rows)], rows)


@pytest.mark.parametrize("how", CHANGES)
@pytest.mark.parametrize("name", STORES)
@in_a_child
def test_a_change_between_queries(store, name, how):
    store = store(name)
    fresh, used = opened(store.path), opened(store.path)
    assert_same(np.stack(list(indexed(used))), store.old)
    assert_same(np.stack(list(collected(used))), store.old)
    store.change(how)
    for session, read in itertools.product([fresh, used], READERS):
        assert_whole(read(session), store.allowed(how), name, read.__name__)


@pytest.mark.parametrize("how", CHANGES)
@pytest.mark.parametrize("name", STORES)
@in_a_child
def test_a_change_during_a_query(store, name, how):
    store = store(name)
    passes = {read.__name__: begun(read(opened(store.path))) for read in READERS}
    store.change(how)
    for note, rows in passes.items():
        assert_whole(rows, store.allowed(how), name, note)


@pytest.mark.parametrize("how", ["same size", "emptied"])
@pytest.mark.parametrize("name", ["t.npy", "t.safetensors", "t.parquet", "t.arrow"])
@in_a_child
def test_a_change_ahead_of_a_long_scan(store, name, how):
    store = store(name, LARGE)
    passes = {read.__name__: begun(read(opened(store.path, 1))) for read in (streamed, batched, indexed)}
    store.change(how)
    for note, rows in passes.items():
        assert_whole(rows, store.allowed(how), name, note)


def floats_in_place(tmp_path):
    """The rows of a file, its path, and a pass of the loader over it that has begun."""
    rows, path = np.random.default_rng(0).random((400, 1 << 16), np.float32) + 1, tmp_path / "t.arrow"
    session = tensql.Session(threads=1)
    session.register("rows", {"x": rows})
    session.sql(f"COPY rows TO '{path}'")
    return rows, path, lambda query: begun(iter(session.sql(query.format(f"'{path}'")).batches(1)))


@pytest.mark.parametrize("query", ["FROM {}", "SELECT x FROM {} WHERE tensor_min(x) >= 1"])
@pytest.mark.parametrize("how", ["emptied", "zeroed", "renamed over"])
@in_a_child
def test_the_loader_reads_floats_in_place_and_notices_a_change(tmp_path, how, query):
    rows, path, begin = floats_in_place(tmp_path)
    # Another library's handler comes between two passes.
    begin(query)
    faulthandler.enable(sys.__stderr__)
    batches, found, size = begin(query), [], path.stat().st_size
    if how == "renamed over":
        (tmp_path / "other").write_bytes(b"")
        (tmp_path / "other").rename(path)
        found.extend(batches)
        assert len(found) == len(rows)
    else:
        os.truncate(path, 0)
        os.truncate(path, size * (how == "zeroed"))
        with refused("t.arrow", "changed"):
            found.extend(batches)
    assert np.array_equal(np.concatenate([batch["x"] for batch in found]), rows[: len(found)])


def test_another_bus_error_still_ends_the_process(tmp_path):
    def touch_a_page_that_is_gone():
        faulthandler.disable()
        _, path, begin = floats_in_place(tmp_path)
        list(begin("FROM {}"))
        mapped = np.memmap(path, mode="r")
        os.truncate(path, 0)
        mapped.sum()

    child = multiprocessing.get_context("fork").Process(target=touch_a_page_that_is_gone)
    child.start()
    child.join(60)
    status = child.exitcode
    child.kill()
    assert status == -signal.SIGBUS


@pytest.mark.parametrize("name", STORES)
@in_a_child
def test_a_changed_file_can_be_registered_again(store, name):
    store = store(name)
    session = opened(store.path)
    for how in ["same size", "shorter", "longer"]:
        store.change(how)
        session.register("t", store.path)
        for source in ["t", f"read_tensors('{store.path}')"]:
            assert_rows(column(session, f"SELECT data FROM {source}"), rows_of(how, SMALL))


@pytest.mark.parametrize("name", STORES)
@in_a_child
def test_a_table_keeps_its_rows_when_its_file_is_replaced_by_a_rename(store, name):
    store = store(name)
    session = opened(store.path)
    store.change("renamed over")
    for read in READERS:
        assert_same(np.stack([row for row in read(session) if row is not None]), store.old)
    assert_rows(
        column(session, f"SELECT data FROM read_tensors('{store.path}')"), rows_of("same size", SMALL)
    )


@in_a_child
def test_one_changed_file_of_a_folder_is_named(tmp_path):
    old, new = rows_of("old", SMALL), rows_of("shorter", SMALL)
    for name, part in zip("abc", np.split(old, 3), strict=True):
        np.save(tmp_path / f"{name}.npy", part)
    session = opened(tmp_path)
    np.save(tmp_path / "b.npy", new[:5])
    for read in READERS:
        assert_whole(read(session), [old, np.concatenate([old[:80], new[:5], old[160:]])], "b.npy")


@pytest.mark.parametrize(
    "new", [np.zeros(3), np.ones((240, 4, 4)), np.ones((240, 2, 8), "int64")], ids=["tiny", "dtype", "shape"]
)
@in_a_child
def test_numpy_saves_another_array_to_a_registered_path(store, new):
    store = store("t.npy")
    session = opened(store.path)
    np.save(store.path, new)
    assert_whole(collected(session), [store.old, new], "t.npy")


def zeroed(path):
    """Overwrites in place, and never shortens, so that what pointed into the file would not crash."""
    for file in path.glob("*.arrow") if path.is_dir() else [path]:
        with file.open("r+b") as out:
            out.write(bytes(file.stat().st_size))


@pytest.mark.parametrize("name", STORES)
def test_results_keep_their_values_when_the_file_is_overwritten(store, name):
    store = store(name)
    session = opened(store.path)
    frame = session.table("t")
    session.sql("CREATE TABLE made AS SELECT * FROM t")
    arrays = [frame.to_numpy("data"), frame.to_torch("data"), frame[:]["data"], frame["data"]]
    arrays += [next(iter(frame.batches(len(store.old))))["data"], frame.to_xarray("data")]
    tables = {
        "to_arrow": frame.to_arrow(),
        "a stream": pa.table(frame),
        "a view": session.sql("SELECT tensor(data, ['a', 'b']) AS data FROM t LIMIT 1000").to_arrow(),
        "to_polars": frame.to_polars(),
        "scan_polars": tensql.scan_polars(store.path).collect(),
        "CREATE TABLE": session.table("made"),
    }
    zeroed(store.path)
    for array in arrays:
        assert_same(np.asarray(array), store.old)
    for note, table in tables.items():
        assert_rows(tensql.to_arrow(table)["data"], store.old, note=note)


def mixed_table():
    words = [f"a text that is too long for a view, number {number}" for number in range(500)]
    return pa.table(
        {
            "id": range(1, 501),
            "maybe": [None, 0.5] * 250,
            "flag": [True] * 500,
            "text": words,
            "view": pa.array(words, pa.string_view()),
            "kind": pa.array(["cat", "dog"] * 250).dictionary_encode(),
            "nested": [{"words": [word], "n": 7} for word in words],
            "data": fixed_column(np.arange(3000).reshape(500, 2, 3), "int64", (2, 3)),
        }
    )


@pytest.mark.parametrize("stored_as", ["TENSORS", "ARROW", "PARQUET"])
def test_columns_of_every_kind_keep_their_values(session, tmp_path, stored_as):
    path = write(mixed_table(), tmp_path / ("t.parquet" if stored_as == "PARQUET" else "t.arrow"))
    for name, kind in [("t", "TENSORS"), ("own", stored_as)]:
        session.sql(f"CREATE EXTERNAL TABLE {name} STORED AS {kind} LOCATION '{path}'")
    tables = [session.table("t").to_arrow(), session.table("own").to_arrow()]
    zeroed(path)
    for table in tables:
        assert table.to_pylist() == mixed_table().to_pylist()


@pytest.mark.parametrize("compression", ["uncompressed", "lz4"])
@in_a_child
def test_a_result_is_written_over_its_own_source(tmp_path, compression):
    path = write(mixed_table(), tmp_path / "t.arrow")
    pyarrow.feather.write_feather(opened(path).table("t").to_arrow(), path, compression=compression)
    assert pyarrow.feather.read_table(path).to_pylist() == mixed_table().to_pylist()


def test_a_polars_scan_of_a_changed_file(store):
    store = store("t.parquet")
    scan = tensql.scan_polars(store.path)
    zeroed(store.path)
    try:
        assert_rows(tensql.to_arrow(scan.collect())["data"], store.old)
    except (tensql.Error, pl.exceptions.ComputeError) as error:
        assert_mentions(str(error), ["t.parquet"])


def plain_file(version, stored_as):
    """The numbers of a version, and a file of them for DataFusion's own tables."""
    values, out = np.sort(rows_of(version, (8, 8)), axis=None), pa.BufferOutputStream()
    if stored_as == "CSV":
        pyarrow.csv.write_csv(pa.table({"v": values}), out)
    else:
        pq.write_table(pa.table({"v": values}), out, 250, compression=None, use_dictionary=False)
    return values, out.getvalue().to_pybytes()


def plain_table(folder, stored_as, how):
    """A session with the table, the numbers that it may give after a change, and a function that makes it."""
    path, (old, content) = folder / f"t.{stored_as.lower()}", plain_file("old", stored_as)
    path.write_bytes(content)
    os.utime(path, (LONG_AGO, LONG_AGO))
    session = tensql.Session(threads=1)
    session.sql("SET datafusion.execution.batch_size = 250")
    session.sql(f"CREATE EXTERNAL TABLE t STORED AS {stored_as} LOCATION '{path}'")
    new, content = plain_file(how if how in COUNTS else "same size", stored_as)
    allowed = {"emptied": [old, old[:0]], "deleted": [old]}.get(how, [old, new])
    return session, allowed, lambda: change(path, how, content)


def numbers(frame):
    for batch in pa.RecordBatchReader.from_stream(frame):
        yield from batch.column(0).to_pylist()


@pytest.mark.parametrize("how", CHANGES)
@pytest.mark.parametrize("stored_as", ["PARQUET", "CSV"])
@in_a_child
def test_a_table_of_datafusions_own_between_queries(tmp_path, stored_as, how):
    session, allowed, make_change = plain_table(tmp_path, stored_as, how)
    # The last three could be answered from the old file's statistics.
    middle = 25 * 10**16
    queries = {
        "SELECT v FROM t": lambda values: values,
        "SELECT count(*) FROM t": lambda values: [len(values)],
        "SELECT coalesce(max(v), 0) FROM t": lambda values: [values.max(initial=0)],
        f"SELECT v FROM t WHERE v > {middle}": lambda values: values[values > middle],
    }
    planned = {query: session.sql(query) for query in queries}
    for query, answer in queries.items():
        assert np.array_equal(list(numbers(planned[query])), answer(allowed[0]))
    make_change()

    def anew(query):
        yield from numbers(session.sql(query))

    for query, answer in queries.items():
        for rows in numbers(planned[query]), anew(query):
            assert_whole(rows, list(map(answer, allowed)), f"t.{stored_as.lower()}", query)


@pytest.mark.parametrize("how", CHANGES)
@pytest.mark.parametrize("stored_as", ["PARQUET", "CSV"])
@in_a_child
def test_a_table_of_datafusions_own_during_a_query(tmp_path, stored_as, how):
    session, allowed, make_change = plain_table(tmp_path, stored_as, how)
    rows = begun(numbers(session.sql("SELECT v FROM t")))
    make_change()
    assert_whole(rows, allowed[:1] if how == "emptied" else allowed, f"t.{stored_as.lower()}")


VALIDATORS = ["ETag", "weak ETag", "Last-Modified", None]


@pytest.mark.parametrize("validator", VALIDATORS)
@pytest.mark.parametrize("name", FILES)
def test_a_change_on_a_web_server(store, name, validator):
    store = store(name, MEDIUM)
    with web_server(store.path.parent, validator) as server:
        url = f"{server.url}/{name}"
        # Formats differ in how they ask for bytes, but not in how they notice a change.
        for how in CHANGES if name in ("t.npy", "t.parquet") else ["same size"]:
            store.reset()
            session = opened(url)
            passes = {read.__name__: begun(read(session)) for read in (streamed, indexed)}
            store.change(how)
            for note, rows in (passes | {"collected": collected(session)}).items():
                assert_whole(rows, store.allowed(how), url, f"{how}, {note}")


@pytest.mark.parametrize("validator", VALIDATORS)
@pytest.mark.parametrize("how", ["same size", "longer", "shorter"])
@pytest.mark.parametrize("name", ["t.npy", "t.parquet"])
def test_a_change_before_any_one_request(store, name, how, validator):
    store = store(name, MEDIUM)

    def from_the_start(url):
        yield from collected(opened(url))

    with web_server(store.path.parent, validator) as server:
        url = f"{server.url}/{name}"
        assert_same(np.stack(list(from_the_start(url))), store.old)
        count = len(server.requests)
    for number in sorted({*range(1, min(count, 5) + 1), count}):
        store.reset()
        with web_server(store.path.parent, validator) as server:
            server.before_answer = lambda at=number, seen=server.requests: (
                len(seen) == at and store.change(how)
            )
            url = f"{server.url}/{name}"
            assert_whole(from_the_start(url), store.allowed(how), url, f"request {number}")


@pytest.mark.parametrize("validator", VALIDATORS)
def test_a_datasets_folder_changes_on_a_web_server(store, validator):
    store = store("t.datasets", (48, 48))
    with web_server(store.path.parent, validator) as server:
        session = opened(f"{server.url}/t.datasets")
        rows = begun(indexed(session))
        store.change("same size")
        assert_whole(rows, store.allowed("same size"), f"{server.url}/t.datasets")


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", ["t.npy", "t.parquet"])
def test_a_file_without_a_validator_is_downloaded_once(store, name, ranges):
    store = store(name, MEDIUM)
    size = store.path.stat().st_size
    with web_server(store.path.parent, None) as server:
        server.ranges = ranges
        session = opened(f"{server.url}/{name}")
        assert_same(np.stack(list(collected(session))), store.old)
        store.change("same size")
        for read in collected, indexed, batched:
            assert_same(np.stack(list(read(session))), store.old)
        assert size <= sum(server.sent) < 1.1 * size


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("minio")) as bucket:
        yield bucket


@pytest.mark.parametrize("name", FILES)
def test_a_change_in_s3(store, no_outside_settings, bucket, monkeypatch, name):
    bucket.sign_in(monkeypatch)
    store, url = store(name, MEDIUM), f"{bucket.url}/{name}"
    for how in CHANGES if name in ("t.npy", "t.parquet") else ["same size"]:
        store.reset()
        bucket.put(name, store.path.read_bytes())
        session = opened(url)
        passes = {read.__name__: begun(read(session)) for read in (streamed, batched, indexed)}
        store.change(how)
        bucket.delete(name) if how == "deleted" else bucket.put(name, store.path.read_bytes())
        for note, rows in (passes | {"collected": collected(session)}).items():
            assert_whole(rows, store.allowed(how), url, f"{how}, {note}")
