"""`shuffle=True` is uniform for every format and query, and depends on the seed and the epoch alone."""

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import tensql
import xarray as xr
from saving import save
from scipy import stats
from support import assert_same, fixed_column, write
from torch.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:Consolidated metadata")

LIMIT = 1 << 20
COUNT, WIDTH = 2600, 512
IDS = np.arange(COUNT)
LABELS = IDS * 10 // COUNT
X = np.arange(COUNT * WIDTH).reshape(COUNT, WIDTH)
TABLE = pa.table({"id": IDS, "label": LABELS, "x": fixed_column(X, "int64", [WIDTH], ["pos"])})
assert X.nbytes > 10 * LIMIT

# A uniform order fails one of the three checks about once in 30,000 draws.
LEVEL = 1e-5


def p_values(order):
    """How likely an order of 0 … n-1 is, by three measures, if all orders are equally so."""
    count = len(order)
    tenth = order * 10 // count

    def independence(first, second):
        return stats.chi2_contingency(stats.contingency.crosstab(first, second).count).pvalue

    # Each of the n - 1 steps is this short with a chance of about 2 * 16 / n.
    close, usual = np.sum(np.abs(np.diff(order)) <= 16), stats.poisson(32)
    return {
        "place": independence(np.arange(count) * 10 // count, tenth),
        "successor": independence(tenth[: count - 1 : 2], tenth[1::2]),
        "neighbours": 2 * min(usual.cdf(close), usual.sf(close - 1)),
    }


def failed_checks(order):
    return {name for name, p in p_values(order).items() if p < LEVEL}


def assert_uniform(found, expected):
    assert_same(np.sort(found), expected)
    assert not failed_checks(np.searchsorted(expected, found))


def test_the_checks_tell_uniform_orders_from_others(rng):
    assert not any(failed_checks(rng.permutation(COUNT)) for _ in range(50))
    halves = np.concatenate([rng.permutation(half) for half in np.split(IDS, 2)])
    assert "place" in failed_checks(halves)
    assert "neighbours" in failed_checks(rng.permutation(IDS.reshape(-1, 2)).ravel())
    assert "successor" in failed_checks(IDS * 1607 % COUNT)


def grid():
    return xr.Dataset({"label": ("id", LABELS), "x": (("id", "pos"), X)}, {"id": IDS})


def as_datasets(path):
    datasets.Dataset(TABLE.set_column(2, "x", TABLE["x"].chunk(0).storage)).save_to_disk(path, num_shards=3)


def as_csv(path):
    text = [f"{number:08}" * WIDTH for number in IDS]
    pyarrow.csv.write_csv(pa.table({"id": IDS, "label": LABELS, "text": text}), path)


def as_arrays(path):
    save(path, id=IDS, label=LABELS, x=X)


WRITERS = {
    "t.parquet": lambda path: write(TABLE, path, 260, "snappy"),
    "one_group.parquet": lambda path: write(TABLE, path),
    "t.arrow": lambda path: write(TABLE, path, 100),
    "zstd.arrow": lambda path: write(TABLE, path, 100, "zstd"),
    "t.arrows": lambda path: write(TABLE, path, 100),
    "datasets": as_datasets,
    "t.safetensors": as_arrays,
    "t.npy": lambda path: save(path, x=X),
    "t.npz": as_arrays,
    "t.jsonl": as_arrays,
    "t.csv": as_csv,
    "t.zarr": lambda path: grid().to_zarr(path, encoding={"x": {"chunks": (50, WIDTH)}}),
    "classic.nc": lambda path: grid().to_netcdf(path, format="NETCDF3_64BIT"),
    "chunked.nc": lambda path: grid().to_netcdf(path, encoding={"x": {"chunksizes": (50, WIDTH)}}),
}


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Makes a session in which `t` is the table in some format."""
    folder = tmp_path_factory.mktemp("formats")

    def session_over(name, threads=2, memory_limit=LIMIT):
        if name != "memory" and not (folder / name).exists():
            WRITERS[name](folder / name)
        session = tensql.Session(memory_limit=memory_limit, threads=threads)
        session.register("t", TABLE if name == "memory" else folder / name)
        session.register("weights", pa.table({"label": range(10), "weight": np.arange(10) / 8}))
        return session

    return session_over


def order_of(batches):
    """The ids, once each is found to have come with its own row."""
    found = []
    for batch in batches:
        x = batch.get("x", batch.get("data"))
        ids = np.asarray(batch["id"] if "id" in batch else x[:, 0] // WIDTH)
        if x is None:
            assert batch["text"] == [f"{number:08}" * WIDTH for number in ids]
        else:
            assert np.array_equal(x, X.reshape(-1, x.shape[1])[ids])
        found.append(ids.astype("int64"))
    return np.concatenate(found)


@pytest.mark.parametrize("name", ["memory", *WRITERS])
def test_every_format_has_one_uniform_order(opened, name):
    found = order_of(opened(name).table("t").batches(64, shuffle=True, seed=1))
    assert_uniform(found, IDS)
    elsewhere = opened("memory", threads=1, memory_limit=None)
    assert_same(found, order_of(elsewhere.table("t").batches(100, shuffle=True, seed=1)))


QUERIES = {
    "filter": ("SELECT id, x FROM t WHERE id % 3 > 0", IDS[IDS % 3 > 0]),
    "filter on a tensor": ("SELECT id, x FROM t WHERE tensor_min(x) % 3 > 0", IDS[IDS * WIDTH % 3 > 0]),
    "unbatch": (
        "SELECT 2 * id + half_index AS id, x FROM unbatch((SELECT id, tensor_stack("
        "tensor_slice(x, 'pos', 0, 256), tensor_slice(x, 'pos', 256), 'half') AS x FROM t), 'half')",
        np.arange(2 * COUNT),
    ),
    "join": ("SELECT id, x, weight FROM t JOIN weights USING (label)", IDS),
    "join of large sides": ("SELECT a.id, b.x, a.x AS twin FROM t a JOIN t b ON a.id = b.id", IDS),
    "lag": (
        "SELECT id - 1 AS id, x FROM (SELECT id, lag(x) OVER (ORDER BY id) AS x FROM t) WHERE id > 0",
        IDS[:-1],
    ),
    "partitions": ("SELECT id, x, row_number() OVER (PARTITION BY label ORDER BY id) AS n FROM t", IDS),
    "union": ("SELECT id, x FROM t WHERE label < 4 UNION ALL SELECT id, x FROM t WHERE label >= 4", IDS),
}


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
@pytest.mark.parametrize("kind", QUERIES)
def test_every_query_has_one_uniform_order(opened, name, kind):
    query, expected = QUERIES[kind]

    def batches(**settings):
        return opened(name, **settings).sql(query).batches(64, shuffle=True, seed=2)

    found = order_of(batches())
    assert_uniform(found, expected)
    assert_same(order_of(batches(threads=1, memory_limit="3MB")), found)
    assert_same(order_of(batches(threads=5, memory_limit=None)), found)


@pytest.mark.parametrize("kind", ["filter", "join", "lag"])
@pytest.mark.parametrize(("name", "workers"), [("t.parquet", 3), ("t.arrow", 2), ("memory", 1)])
def test_workers_keep_the_order(opened, name, workers, kind):
    def batches():
        return opened(name).sql(QUERIES[kind][0]).batches(200, "torch", shuffle=True, seed=3)

    loader = DataLoader(
        batches(), batch_size=None, num_workers=workers, multiprocessing_context="fork", timeout=60
    )
    assert_same(order_of(loader), order_of(batches()))


@pytest.mark.parametrize("count", [2**16 + 1, 100_003])
def test_many_small_rows(tmp_path, count):
    """Past 2**16 rows, the order is computed for each position."""
    ids = np.arange(count)
    session = tensql.Session(memory_limit=LIMIT, threads=2)
    session.register("t", save(tmp_path / "t.parquet", id=ids, x=np.zeros((count, 21))))
    assert_uniform(
        np.concatenate([b["id"] for b in session.table("t").batches(4096, shuffle=True, seed=4)]), ids
    )


def test_epochs_and_seeds_give_unrelated_orders(opened):
    frame, orders = opened("memory").sql("SELECT id FROM t"), []
    for seed, epoch in [(0, 0), (0, 1), (1, 0), (1, 1), (2**64 - 1, 0)]:
        batches = frame.batches(COUNT, shuffle=True, seed=seed)
        batches.set_epoch(epoch)
        order = next(batches)["id"]
        for other in orders:
            assert_uniform(np.argsort(other)[order], IDS)
        orders.append(order)


def test_each_rank_sees_all_labels_alike(opened):
    frame = opened("t.parquet").table("t")
    ranks = [order_of(frame.batches(64, shuffle=True, seed=5, shard=(rank, 4))) for rank in range(4)]
    assert_uniform(np.concatenate(ranks), IDS)


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
def test_blocks_are_mixed_but_not_uniform(opened, name):
    def order(seed, **settings):
        return order_of(
            opened(name, **settings).table("t").batches(64, shuffle="blocks", window="256kB", seed=seed)
        )

    found = order(6)
    assert_same(np.sort(found), IDS)
    assert failed_checks(found) == {"place", "successor", "neighbours"}
    assert np.mean(np.abs(np.diff(found)) == 1) < 0.1, "the rows of a window are in order"
    assert np.abs(found - IDS).mean() > COUNT / 10, "the blocks are in order"
    assert_same(order(6, threads=5, memory_limit=None), found)
    assert not np.array_equal(order(7), found)
