"""COPY is staged also with DataFusion's options, to a folder, and with PARTITIONED BY."""

import gzip
import os
import subprocess
import time
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.json
import pyarrow.parquet as pq
import pytest
import tensql
from saving import contents
from support import COMMAND, assert_rows, column, records, refused

MODES = [None, "append", "replace"]
ADVICE = ["OPTIONS (mode 'append')", "mode 'replace'"]
# Many rows come before the one that fails.
FAILING = "SELECT value + 1 / (value - 40000) AS id, value % 3 AS part FROM range(50000)"
ENDLESS = "SELECT value AS id, value % 3 AS part FROM range(1000000000000)"


def numbered(start, stop, parts=3):
    return f"SELECT value AS id, value % {parts} AS part FROM range({start}, {stop})"


def rows(start, stop, parts=3):
    return [{"id": id, "part": id % parts} for id in range(start, stop)]


def mode_of(path):
    return path.stat().st_mode & 0o777


def gzipped(read):
    return lambda path: read(pa.BufferReader(gzip.decompress(path.read_bytes())))


# The rest of the statement, and how pyarrow reads the file.
FILES = {
    "plain.csv": ("", pyarrow.csv.read_csv),
    "semicolons.csv": (
        "OPTIONS ('format.delimiter' ';')",
        lambda path: pyarrow.csv.read_csv(path, parse_options=pyarrow.csv.ParseOptions(delimiter=";")),
    ),
    "t.csv.gz": ("STORED AS CSV OPTIONS ('format.compression' 'gzip')", gzipped(pyarrow.csv.read_csv)),
    "t.json.gz": ("STORED AS JSON OPTIONS ('format.compression' 'gzip')", gzipped(pyarrow.json.read_json)),
    "groups.parquet": ("OPTIONS ('format.max_row_group_size' '100')", pq.read_table),
    "columns.parquet": ("OPTIONS ('format.compression::id' 'snappy')", pq.read_table),
}


def copy_to_file(query, path):
    return f"COPY ({query}) TO '{path}' {FILES[path.name][0]}"


@pytest.mark.parametrize("name", FILES)
def test_a_file_with_datafusions_options_is_replaced_whole_or_not_at_all(session, tmp_path, name):
    path = tmp_path / name
    with refused("Divide by zero"):
        session.sql(copy_to_file(FAILING, path))
    assert contents(tmp_path) == {}

    session.sql(copy_to_file(numbered(0, 300), path))
    before = contents(tmp_path)
    with refused("Divide by zero"):
        session.sql(copy_to_file(FAILING, path))
    assert contents(tmp_path) == before
    assert FILES[name][1](path).to_pylist() == rows(0, 300)

    assert records(session, copy_to_file(numbered(5, 9), path)) == [{"count": 4}]
    assert FILES[name][1](path).to_pylist() == rows(5, 9)
    assert list(tmp_path.iterdir()) == [path]


def test_datafusions_options_still_apply(session, tmp_path):
    session.sql(copy_to_file(numbered(0, 300), tmp_path / "groups.parquet"))
    assert pq.read_metadata(tmp_path / "groups.parquet").num_row_groups == 3


@pytest.mark.parametrize("name", FILES)
def test_a_file_keeps_its_permissions_and_its_symlink(session, tmp_path, name):
    (tmp_path / "links").mkdir()
    path, link = tmp_path / name, tmp_path / "links" / name
    path.write_text("old")
    path.chmod(0o640)
    link.symlink_to(path)
    session.sql(copy_to_file(numbered(0, 5), link))
    assert link.is_symlink()
    assert (mode_of(path), FILES[name][1](path).to_pylist()) == (0o640, rows(0, 5))


class Folder:
    def __init__(self, path, stored_as, partitioned):
        self.path, self.stored_as, self.partitioned = path, stored_as, partitioned

    def copy(self, query, mode=None):
        partitions = "PARTITIONED BY (part)" if self.partitioned else ""
        options = f"OPTIONS (mode '{mode}')" if mode else ""
        return f"COPY ({query}) TO '{self.path}/' STORED AS {self.stored_as} {partitions} {options}"

    def rows(self):
        """As pyarrow reads them, which passes over hidden names."""
        options = {"format": self.stored_as.lower(), "ignore_prefixes": [".", "README", "col_cfg"]}
        table = pyarrow.dataset.dataset(self.path, partitioning="hive", **options).to_table()
        return sorted(table.to_pylist(), key=lambda row: row["id"])

    def fill(self, session):
        session.sql(self.copy(numbered(0, 9)))
        (self.path / "README.md").write_text("mine")
        (self.path / "col_cfg.yaml").write_text("{}")

    def assert_keeps_other_files(self):
        assert [(self.path / name).read_text() for name in ("README.md", "col_cfg.yaml")] == ["mine", "{}"]

    def assert_nothing_is_left_over(self):
        assert list(self.path.parent.iterdir()) == [self.path]
        assert not list(self.path.rglob(".*"))


KINDS = ["PARQUET", "CSV", "JSON", "ARROW", "PARQUET partitioned", "CSV partitioned"]


@pytest.fixture(params=KINDS)
def out(request, tmp_path):
    """A folder that does not exist yet, alone in its parent."""
    stored_as, _, partitioned = request.param.partition(" ")
    return Folder(tmp_path / "out", stored_as, bool(partitioned))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("exists", [False, True])
def test_a_missing_or_empty_folder_is_written(session, out, exists, mode):
    if exists:
        out.path.mkdir()
    assert records(session, out.copy(numbered(0, 9), mode)) == [{"count": 9}]
    assert out.rows() == rows(0, 9)
    out.assert_nothing_is_left_over()


def test_a_folder_with_only_other_files_is_written(session, out):
    out.path.mkdir()
    (out.path / "README.md").write_text("mine")
    (out.path / "col_cfg.yaml").write_text("{}")
    session.sql(out.copy(numbered(0, 9)))
    assert out.rows() == rows(0, 9)
    out.assert_keeps_other_files()


def test_a_folder_that_holds_data_is_refused(session, out):
    out.fill(session)
    before = contents(out.path.parent)
    with refused(out.path, *ADVICE):
        session.sql(out.copy(numbered(0, 9)))
    assert contents(out.path.parent) == before


@pytest.mark.parametrize("clause", ["STORED AS PARQUET", "STORED AS PARQUET PARTITIONED BY (part)"])
@pytest.mark.parametrize("name", ["theirs.parquet", "part=7/theirs.parquet", "theirs.csv"])
def test_data_from_another_writer_is_refused_also_without_a_slash(session, tmp_path, name, clause):
    path = tmp_path / "out" / name
    path.parent.mkdir(parents=True)
    (pq.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv)(pa.table({"id": [1]}), path)
    before = contents(tmp_path)
    with refused(*ADVICE):
        session.sql(f"COPY ({numbered(0, 9)}) TO '{tmp_path}/out' {clause}")
    assert contents(tmp_path) == before


def test_append_adds_the_new_rows(session, out):
    out.fill(session)
    before = contents(out.path)
    for _ in range(2):
        assert records(session, out.copy(numbered(9, 20, parts=5), "append")) == [{"count": 11}]
    assert out.rows() == rows(0, 9) + [row for row in rows(9, 20, parts=5) for _ in range(2)]
    assert before.items() < contents(out.path).items()
    out.assert_nothing_is_left_over()


def test_replace_leaves_only_the_new_rows_and_other_files(session, out):
    out.fill(session)
    assert records(session, out.copy(numbered(20, 24, parts=2), "replace")) == [{"count": 4}]
    assert out.rows() == rows(20, 24, parts=2)
    assert not (out.path / "part=2").exists()
    out.assert_keeps_other_files()
    out.assert_nothing_is_left_over()


def test_replace_keeps_other_files_at_any_depth(session, out):
    out.fill(session)
    (out.path / "plots").mkdir()
    (out.path / "plots/README.txt").write_text("mine")
    session.sql(out.copy(numbered(20, 24), "replace"))
    assert out.rows() == rows(20, 24)
    assert (out.path / "plots/README.txt").read_text() == "mine"


def test_replace_with_no_rows_leaves_none(session, out):
    out.fill(session)
    assert records(session, out.copy(numbered(0, 9) + " WHERE value < 0", "replace")) == [{"count": 0}]
    assert not any(
        path.stat().st_size and out.rows() for path in out.path.rglob(f"*.{out.stored_as.lower()}")
    )
    out.assert_keeps_other_files()


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_query_may_read_the_folder_that_it_writes(session, out, mode):
    session.sql(out.copy(numbered(0, 9)))
    partitions = "PARTITIONED BY (part)" if out.partitioned else ""
    session.sql(f"CREATE EXTERNAL TABLE old STORED AS {out.stored_as} {partitions} LOCATION '{out.path}/'")
    session.sql(out.copy("SELECT id + 9 AS id, CAST(part AS BIGINT) AS part FROM old", mode))
    assert out.rows() == rows(0 if mode == "append" else 9, 18)
    # The table has listed the folder before, and must not go by that list.
    ids = column(session, "SELECT id FROM old ORDER BY id").to_pylist()
    assert ids == [row["id"] for row in out.rows()]


@pytest.mark.parametrize("stored_as", ["PARQUET", "ARROW"])
def test_a_folder_of_tensors_is_replaced_from_itself(session, tmp_path, stored_as):
    out, x = Folder(tmp_path / "out", stored_as, False), np.arange(24).reshape(4, 2, 3)
    session.register("source", {"x": x}, {"x": {"dims": ["t", "c"]}})
    session.sql(out.copy("SELECT x FROM source"))
    session.sql(out.copy(f"SELECT x * 2 AS x FROM read_tensors('{out.path}')", "replace"))
    session.sql(out.copy(f"SELECT x + 100 AS x FROM read_tensors('{out.path}')", "append"))
    found = column(session, f"SELECT x FROM read_tensors('{out.path}') ORDER BY tensor_sum(x)")
    assert_rows(found, [*(x * 2), *(x * 2 + 100)])
    assert found.type.dim_names == ["t", "c"]


def test_a_mode_goes_with_other_options(session, tmp_path):
    for mode, query in [("append", numbered(0, 9)), ("replace", numbered(0, 300))]:
        options = f"OPTIONS (mode '{mode}', 'format.compression' 'gzip(1)')"
        session.sql(f"COPY ({query}) TO '{tmp_path}/out/' STORED AS PARQUET {options}")
    assert Folder(tmp_path / "out", "PARQUET", False).rows() == rows(0, 300)
    files = (tmp_path / "out").iterdir()
    assert {pq.read_metadata(file).row_group(0).column(0).compression for file in files} == {"GZIP"}


@pytest.mark.parametrize("mode", MODES)
def test_a_failed_run_makes_no_folder_and_leaves_an_empty_one(session, out, mode):
    for expected in [{}, {out.path: False}]:
        with refused("Divide by zero"):
            session.sql(out.copy(FAILING, mode))
        assert contents(out.path.parent) == expected
        out.path.mkdir(exist_ok=True)


@pytest.mark.parametrize("target", ["t.csv'", "t.npy'", "out/' STORED AS CSV"])
def test_a_failed_run_makes_no_parent_folder(session, tmp_path, target):
    with refused("Divide by zero"):
        session.sql(f"COPY (SELECT id FROM ({FAILING})) TO '{tmp_path}/new/deeper/{target}")
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_failed_run_leaves_the_folder_as_it_was(session, out, mode):
    out.fill(session)
    before = contents(out.path.parent)
    with refused("Divide by zero"):
        session.sql(out.copy(FAILING, mode))
    assert contents(out.path.parent) == before


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("partitioned", [False, True])
def test_processes_that_append_at_once_all_land(session, tmp_path, partitioned, exists):
    out = Folder(tmp_path / "out", "PARQUET", partitioned)
    out.fill(session) if exists else None
    processes = [
        subprocess.Popen(
            [COMMAND, "--threads", "1"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
        )
        for _ in range(3)
    ]
    for number, process in enumerate(processes):
        starts = range(9 + number * 300, 9 + (number + 1) * 300, 60)
        process.stdin.write(";".join(out.copy(numbered(start, start + 60), "append") for start in starts))
    for process in processes:
        process.stdin.close()
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert out.rows() == rows(0 if exists else 9, 909)
    out.assert_nothing_is_left_over()


def test_an_unknown_mode_is_refused(session, out):
    with refused("overwrite", "append", "replace"):
        session.sql(out.copy(numbered(0, 9), "overwrite"))
    assert contents(out.path.parent) == {}


def test_a_file_is_never_replaced_by_an_append(session, tmp_path):
    path = tmp_path / "t.parquet"
    session.sql(f"COPY ({numbered(0, 9)}) TO '{path}'")
    with refused("append"):
        session.sql(f"COPY ({numbered(9, 12)}) TO '{path}' OPTIONS (mode 'append')")
    assert pq.read_table(path).to_pylist() == rows(0, 9)


@pytest.mark.parametrize("prefix", ["EXPLAIN", "EXPLAIN VERBOSE", "PREPARE later AS"])
def test_a_copy_that_is_only_planned_writes_nothing(session, tmp_path, prefix):
    old = Folder(tmp_path / "old", "PARQUET", True)
    old.fill(session)
    session.sql(copy_to_file(numbered(0, 9), tmp_path / "groups.parquet"))
    before, query = contents(tmp_path), numbered(20, 24)
    statements = [old.copy(query, "append"), old.copy(query, "replace")]
    statements += [Folder(tmp_path / "new/out", "CSV", False).copy(query)]
    statements += [
        copy_to_file(query, folder / name) for folder in (tmp_path, tmp_path / "new") for name in FILES
    ]
    for statement in statements:
        # SQL need not let a COPY be prepared.
        with suppress(*[tensql.Error] * prefix.startswith("PREPARE")):
            frame = session.sql(f"{prefix} {statement}")
            frame.to_arrow()
        assert contents(tmp_path) == before, statement


# The rest of a statement that reaches the disk early.
TARGETS = {
    "npy": "t.npy'",
    "datasets": "out' STORED AS DATASETS",
    "csv": "t.csv'",
    "csv with options": "t.csv' OPTIONS ('format.delimiter' ';')",
    "a folder": "out/' STORED AS CSV",
    "partitions": "out/' STORED AS CSV PARTITIONED BY (part)",
    "append": "out/' STORED AS CSV PARTITIONED BY (part) OPTIONS (mode 'append')",
    "replace": "out/' STORED AS CSV OPTIONS (mode 'replace')",
}


def command(query, folder, target):
    # Wide rows fill DataFusion's buffers sooner.
    columns = "id" if target == "npy" else "*, repeat('x', 200) AS text"
    return [
        COMMAND,
        "--threads",
        "1",
        "-c",
        f"COPY (SELECT {columns} FROM ({query})) TO '{folder}/{TARGETS[target]}",
    ]


@pytest.mark.parametrize(
    ("target", "exists"),
    [(target, False) for target in TARGETS]
    + [(target, True) for target in TARGETS if target not in ("a folder", "partitions")],
)
def test_what_is_being_written_is_private_and_a_kill_leaves_the_old_rows(tmp_path, target, exists):
    if exists:
        subprocess.run(command(numbered(0, 9), tmp_path, target), umask=0o022, check=True, timeout=120)
    before, deadline = contents(tmp_path), time.monotonic() + 60

    def new_files():
        found = (tmp_path / folder / name for folder, _, names in os.walk(tmp_path) for name in names)
        return [path for path in found if path not in before]

    with subprocess.Popen(command(ENDLESS, tmp_path, target), umask=0o022) as process:
        try:
            while not new_files():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.005)
        finally:
            process.kill()
    for path in new_files():
        made = [place for place in (path, *path.parents) if tmp_path in place.parents and place not in before]
        assert any(mode_of(place) & 0o077 == 0 for place in made), f"{path} can be read by others"
        assert any(place.name.startswith(".") for place in made), f"{path} can be taken for data"
    assert all(path.read_bytes() == content for path, content in before.items() if content)
    # What the kill left is not data, and stands in no later run's way.
    subprocess.run(command(numbered(0, 9), tmp_path, target), check=True, timeout=120)


@pytest.mark.parametrize("umask", [0o022, 0o007], ids=oct)
@pytest.mark.parametrize("target", TARGETS)
def test_what_is_finished_has_the_usual_permissions(tmp_path, target, umask):
    subprocess.run(command(numbered(0, 9), tmp_path / "new", target), umask=umask, check=True, timeout=120)
    for path in contents(tmp_path):
        assert mode_of(path) == (0o777 if path.is_dir() else 0o666) & ~umask, path


@pytest.mark.parametrize("mode", MODES)
def test_a_folder_keeps_its_permissions_and_its_symlink(session, tmp_path, mode):
    out, link = Folder(tmp_path / "out", "PARQUET", True), Folder(tmp_path / "link", "PARQUET", True)
    out.fill(session) if mode else out.path.mkdir()
    out.path.chmod(0o710)
    link.path.symlink_to("out")
    session.sql(link.copy(numbered(9, 12), mode))
    assert link.path.is_symlink()
    assert (mode_of(out.path), out.rows()) == (0o710, rows(0 if mode == "append" else 9, 12))


def test_a_null_key_is_not_written_as_another(session, tmp_path):
    rows = "SELECT {} AS k, v FROM (VALUES (0, 1), (NULL, 2)) t(k, v)"
    target = f"'{tmp_path}/out' STORED AS PARQUET PARTITIONED BY (k)"
    with refused("'k'", "null", "coalesce"):
        session.sql(f"COPY ({rows.format('k')}) TO {target}")
    assert contents(tmp_path) == {}
    session.sql(f"COPY ({rows.format('coalesce(k, -1)')}) TO {target}")
    assert pq.read_table(tmp_path / "out").sort_by("v").to_pydict() == {"v": [1, 2], "k": [0, -1]}


@pytest.mark.parametrize(
    ("first", "second", "advice"),
    [("", "PARTITIONED BY (part)", "without PARTITIONED BY"), ("PARTITIONED BY (part)", "", "BY (part)")],
)
def test_an_append_keeps_to_the_folders_partitions(session, tmp_path, first, second, advice):
    copy = f"COPY ({numbered(0, 9)}) TO '{tmp_path}/out/' STORED AS PARQUET"
    session.sql(f"{copy} {first}")
    before = contents(tmp_path)
    with refused(advice):
        session.sql(f"{copy} {second} OPTIONS (mode 'append')")
    assert contents(tmp_path) == before
