"""`set_epoch`, `epoch()` and `random_from`."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
import tensql
from scipy import stats
from support import assert_same, column, fixed_column, records, refused, write
from torch.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

COUNT = 50
X = np.arange(COUNT * 12).reshape(COUNT, 12)
ORDERS = [{}, {"shuffle": True, "seed": 1}, {"shuffle": "blocks", "seed": 1}]


@pytest.fixture
def frame(session, tmp_path):
    table = pa.table({"id": range(COUNT), "x": fixed_column(X, "int64", [12], ["pos"])})
    session.register("t", write(table, tmp_path / "t.parquet", 7))
    return session.table("t")


def values(batches, name="id"):
    return [value for batch in batches for value in batch[name].tolist()]


def in_epoch(batches, epoch):
    batches.set_epoch(epoch)
    return batches


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_each_epoch_has_an_order_of_its_own(frame, shuffle):
    batches = frame.batches(8, shuffle=shuffle, seed=0)
    orders = [values(batches), *(values(in_epoch(batches, epoch)) for epoch in (1, 2, 0))]
    assert orders[0] == orders[3]
    assert len({tuple(order) for order in orders}) == 3
    assert all(sorted(order) == list(range(COUNT)) for order in orders)
    fresh = in_epoch(frame.batches(8, shuffle=shuffle, seed=0), np.int64(2))
    assert values(fresh) == values(pickle.loads(pickle.dumps(fresh))) == orders[2]


def test_an_epoch_alone_does_not_shuffle(frame):
    assert values(in_epoch(frame.batches(8), 3)) == list(range(COUNT))


def test_a_running_pass_keeps_its_epoch(session, frame):
    batches = session.sql("SELECT id, epoch() AS e FROM t").batches(8, shuffle=True, seed=0)
    running = iter(batches)
    assert next(batches)["e"][0] == next(running)["e"][0] == 0
    batches.set_epoch(5)
    assert (next(batches)["e"][0], set(values(running, "e"))) == (5, {0})


@pytest.mark.parametrize("epoch", [-1, 1.5, "1", None, 2**63])
def test_a_bad_epoch(frame, epoch):
    with refused("epoch", "whole number"):
        frame.batches(8).set_epoch(epoch)


@pytest.mark.parametrize(("start", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_workers_follow_the_epoch_and_the_state(session, frame, start, persistent):
    def make():
        return session.sql("SELECT id, epoch() AS e FROM t").batches(8, "torch", shuffle=True, seed=0)

    batches = make()
    options = {"multiprocessing_context": start, "persistent_workers": persistent, "timeout": 100}
    loader = DataLoader(batches, batch_size=None, num_workers=2, **options)
    for epoch in (2, 7):
        batches.set_epoch(epoch)
        found = list(loader)
        assert values(found, "e") == [epoch] * COUNT
        assert values(found) == values(in_epoch(make(), epoch))
        assert len(loader) == len(found) == 7

    broken = in_epoch(make(), 7)
    next(broken)
    batches.load_state_dict(broken.state_dict())
    assert values(loader) == values(found[1:])
    assert values(loader) == values(found)


def test_the_epoch_is_0_outside_a_loader(session, frame):
    query = session.sql("SELECT epoch() AS e FROM t LIMIT 1")
    assert values(in_epoch(query.batches(1), 4), "e") == [4]
    assert query.to_arrow().to_pylist() == records(session, "SELECT epoch() AS e") == [{"e": 0}]


@pytest.mark.parametrize("options", ORDERS, ids=str)
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT id + 100 * epoch() AS id FROM t", lambda epoch: range(100 * epoch, 100 * epoch + COUNT)),
        ("SELECT * FROM t WHERE id % 3 = epoch()", lambda epoch: range(epoch, COUNT, 3)),
        ("SELECT * FROM t WHERE id < 10 * epoch()", lambda epoch: range(10 * epoch)),
        ("SELECT DISTINCT id % (2 + epoch()) AS id FROM t", lambda epoch: range(2 + epoch)),
        ("SELECT * FROM t WHERE id IN (SELECT id + epoch() FROM t)", lambda epoch: range(epoch, COUNT)),
        ("FROM later", lambda epoch: range(epoch, COUNT)),
    ],
    ids=["value", "filter", "growing", "groups", "subquery", "view"],
)
def test_the_query_sees_the_epoch(session, frame, query, expected, options):
    session.sql("CREATE VIEW later AS SELECT * FROM t WHERE id >= epoch()")
    batches = session.sql(query).batches(8, **options)
    for epoch in (0, 2, 1):
        batches.set_epoch(epoch)
        assert len(batches) == len(expected(epoch)[::8])
        assert sorted(values(batches)) == list(expected(epoch))


@pytest.mark.parametrize("options", ORDERS, ids=str)
def test_a_crop_repeats_within_its_epoch(session, frame, options):
    start = "CAST(floor(9 * random_from(epoch(), id, 'start')) AS BIGINT)"
    query = session.sql(f"SELECT id, tensor_slice(x, 'pos', {start}, {start} + 4) AS x FROM t")
    loaders = [query.batches(8, shard=(rank, 2), **options) for rank in range(2)]
    for epoch in (0, 3):
        draws = column(session, f"SELECT random_from({epoch}, id, 'start') FROM t").to_numpy()
        expected = np.take_along_axis(X, (9 * draws).astype(int)[:, None] + np.arange(4), 1)
        batches = [batch for loader in loaders for batch in in_epoch(loader, epoch)]
        assert values(batches, "x") == expected[values(batches)].tolist()


@pytest.mark.parametrize("options", ORDERS, ids=str)
def test_random_is_drawn_again_in_each_pass(session, frame, options):
    batches = session.sql("SELECT id, random() AS noise FROM t").batches(8, **options)
    assert len({*values(batches, "noise"), *values(batches, "noise")}) == 2 * COUNT


def draws(session, keys, count=20_000):
    return column(session, f"SELECT random_from({keys}) FROM range({count}) t(id) ORDER BY id").to_numpy()


@pytest.mark.parametrize("keys", ["id", "id * 4294967296", "0, id, 'top'", "id / 7.0", "CAST(id AS TEXT)"])
def test_random_from_is_uniform(session, keys):
    found = draws(session, keys)
    assert found.dtype == np.float64 and found.min() >= 0 and found.max() < 1
    assert len(set(found)) == len(found)
    assert stats.kstest(found, "uniform").pvalue > 1e-4
    assert stats.pearsonr(found[1:], found[:-1]).pvalue > 1e-4


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("0, id", "1, id"),
        ("id, 'top'", "id, 'left'"),
        ("id, 'top'", "'top', id"),
        ("id", "id, 0"),
        ("id, 'a', 'bc'", "id, 'ab', 'c'"),
        ("id, id", "id + 1, id + 1"),
    ],
)
def test_other_keys_give_unrelated_numbers(session, first, second):
    cells = np.histogram2d(draws(session, first), draws(session, second), 10, [(0, 1), (0, 1)])[0]
    assert stats.chisquare(cells.ravel()).pvalue > 1e-4


def test_random_from_depends_on_the_values_alone(session):
    expected = draws(tensql.Session(threads=1), "id, 'top'", 100)
    for kind in ("TINYINT", "INT UNSIGNED", "BIGINT UNSIGNED", "DOUBLE"):
        assert_same(draws(session, f"CAST(id AS {kind}), 'top'", 100), expected)
    for text in (pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())):
        session.register("t", pa.table({"id": range(99, -1, -1), "word": pa.array(["top"] * 100, text)}))
        assert_same(column(session, "SELECT random_from(id, word) FROM t").to_numpy(), expected[::-1])
    assert column(session, "SELECT random_from(42, 'top')").to_pylist() == [expected[42]]


def test_a_null_key_gives_null(session):
    session.register("t", pa.table({"a": [1, None, 3], "b": ["x", "y", None]}))
    assert column(session, "SELECT random_from(a, b) FROM t").is_null().to_pylist() == [False, True, True]
    assert column(session, "SELECT random_from(a, NULL) FROM t").null_count == 3


@pytest.mark.parametrize(("keys", "word"), [("", "key"), ("x", "a key is"), ("id, {a: 1}", "a key is")])
def test_bad_keys(session, frame, keys, word):
    with refused("random_from", word):
        session.sql(f"SELECT random_from({keys}) FROM t")
