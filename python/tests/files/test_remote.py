"""Stores behind HTTP and S3 URLs, from servers on the loopback address that the tests start."""

import json

import datasets
import numpy as np
import pyarrow as pa
import pytest
from saving import save
from servers import SECRET, web_server
from support import assert_rows, assert_same, column, dim_names, output, refused, write
from torch.utils.data import DataLoader

pytestmark = pytest.mark.usefixtures("no_outside_settings")

NAMES = ["t.npy", "t.npz", "deflated.npz", "t.safetensors", "t.jsonl", "t.parquet", "t.arrow", "t.arrows"]
SMALL = np.arange(60).reshape(10, 2, 3)
# Over 1 MiB in every format, so that it is fetched by ranges.
LARGE = np.random.default_rng(0).integers(0, 2**62, (200, 32, 32))


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """The folder that both servers serve."""
    bucket = tmp_path_factory.mktemp("served") / "bucket"
    for folder in ["small", "large", "parts/deeper", "parts-old"]:
        (bucket / folder).mkdir(parents=True)
    for name in NAMES:
        save(bucket / "small" / name, data=SMALL)
        save(bucket / "large" / name, data=LARGE)
    for name, part in [("b1", SMALL[7:]), ("a1", SMALL[:4]), ("a2", SMALL[4:7])]:
        save(bucket / f"parts/{name}.npy", data=part)
    for name in ["parts/deeper/a1.npy", "parts/.hidden.npy", "parts-old/a1.npy", "it's é.npy"]:
        save(bucket / name, data=-SMALL)
    (bucket / "parts/README.md").write_text("not a shard")
    dataset = datasets.Dataset.from_dict({"data": SMALL.tolist()})
    dataset.save_to_disk(bucket / "dataset", num_shards=3)
    (bucket / "dataset/col_cfg.yaml").write_text("data: {dyn_dim: 1, dims: [prompt, pos]}")
    datasets.DatasetDict(train=dataset, test=dataset.select([8, 9])).save_to_disk(bucket / "splits")
    return bucket


@pytest.fixture
def server(bucket):
    with web_server(bucket) as server:
        yield server


@pytest.fixture
def http(server):
    return server.url


def data(session, url):
    return column(session, f"SELECT data FROM read_tensors('{url}')")


@pytest.mark.parametrize("name", NAMES)
def test_files_of_every_format(session, url, name):
    assert_rows(data(session, f"{url}/small/{name}"), SMALL)
    session.register("t", f"{url}/large/{name}")
    assert_rows(column(session, "SELECT data FROM t"), LARGE)
    assert_same(session.table("t")[[199, 3]]["data"], LARGE[[199, 3]])


@pytest.mark.parametrize("ending", ["", "/"])
def test_a_datasets_folder_with_its_col_cfg(session, url, ending):
    found = data(session, f"{url}/dataset{ending}")
    assert_rows(found, SMALL.swapaxes(1, 2))
    assert dim_names(found.type) == ["prompt", "pos"]


def test_a_split(session, url):
    assert_rows(
        column(session, f"SELECT * FROM read_tensors('{url}/splits', NULL, {{split: 'test'}})"), SMALL[8:]
    )


def test_an_unusual_name(session, url):
    session.register("t", f"{url}/it's é.npy")
    assert_rows(column(session, "SELECT data FROM t"), -SMALL)


def test_the_command(url):
    found = output("--format", "json", "-c", f"SELECT * FROM '{url}/small/t.npz'")
    assert json.loads(found) == [{"data": row} for row in SMALL.tolist()]
    assert "int64[32, 32]" in output("inspect", f"{url}/large/t.parquet")


def test_a_missing_file(session, url):
    with refused(f"{url}/absent.npy", "no such file"):
        data(session, f"{url}/absent.npy")


@pytest.mark.parametrize(
    ("path", "rows"),
    [
        ("parts", range(10)),
        ("parts/", range(10)),
        ("parts/a*", range(7)),
        ("parts/?1.npy", [0, 1, 2, 3, 7, 8, 9]),
    ],
)
def test_s3_folders_and_globs(session, s3, path, rows):
    assert_rows(data(session, f"{s3}/{path}"), SMALL[list(rows)])


def test_wrong_s3_credentials(session, s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistaken")
    with refused(f"{s3}/small/t.npy", "403"):
        data(session, f"{s3}/small/t.npy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    assert_rows(data(session, f"{s3}/small/t.npy"), SMALL)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("name", ["t.npy", "t.parquet"])
def test_forked_workers_fetch_for_themselves(session, s3, name):
    frame = session.sql(f"SELECT n, data FROM read_tensors('{s3}/large/{name}', NULL, {{row_index: 'n'}})")
    assert_same(frame[0]["data"], LARGE[0])
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    batches = list(DataLoader(frame.batches(32, "torch"), batch_size=None, **options))
    numbers = np.concatenate([batch["n"] for batch in batches])
    assert sorted(numbers) == list(range(len(LARGE)))
    assert_same(np.concatenate([batch["data"] for batch in batches]), LARGE[numbers])
    assert_same(frame[-1]["data"], LARGE[-1])


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "parquet", "arrow", "arrows"])
def test_only_the_needed_parts_are_fetched(session, server, tmp_path, rng, suffix):
    x, path = rng.random((2000, 2000)), tmp_path / f"t.{suffix}"
    if suffix in ("npz", "safetensors"):
        save(path, id=np.arange(2000), x=x)
    else:
        write(pa.table({"id": range(2000), "x": pa.FixedShapeTensorArray.from_numpy_ndarray(x)}), path, 200)
    server.folder = tmp_path

    def fetched(query, expected):
        server.sent.clear()
        assert_rows(column(session, query.replace("FROM t", f"FROM '{server.url}/{path.name}'")), expected)
        return sum(server.sent) / path.stat().st_size

    assert fetched("SELECT count(*) FROM t", [np.array(2000)]) < 0.05
    assert fetched("SELECT sum(id) FROM t", [np.arange(2000).sum()]) < 0.05
    assert fetched("SELECT x FROM t WHERE id = 1234", x[1234:1235]) < 0.2
    assert 0.99 < fetched("SELECT x FROM t", x) < 1.1


def test_a_server_that_ignores_ranges(session, server):
    session.register("opened_before", f"{server.url}/large/t.parquet")
    server.ranges = False
    assert_rows(column(session, "SELECT data FROM opened_before"), LARGE)
    assert_rows(data(session, f"{server.url}/small/t.npy"), SMALL)
    server.requests.clear()
    assert_rows(data(session, f"{server.url}/large/t.npy"), LARGE)
    assert len(server.requests) == 1


@pytest.mark.parametrize("name", ["t.npy", "t.parquet"])
def test_a_server_that_dies_halfway_through_its_answers(session, server, name):
    session.register("t", f"{server.url}/large/{name}")
    server.dying = True
    with refused(f"{server.url}/large/{name}"):
        column(session, "SELECT data FROM t")
    server.dying = False
    assert_rows(column(session, "SELECT data FROM t"), LARGE)
