"""The loader's masks, shuffles, buckets and shards."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import tensql
from support import assert_same, collated, fixed_column, random_array, refused, variable_column, write

COUNT = 203
ROWS = [np.arange(1 + number * 37 % 50) + 100 * number for number in range(COUNT)]
TABLE = pa.table({"id": range(COUNT), "x": variable_column(ROWS, "int64", [None], ["pos"])})


@pytest.fixture
def frame(session):
    session.register("t", TABLE)
    return session.table("t")


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


def checked_ids(batches):
    """Each batch's ids, once its tensors are found to be those rows'. Ids of 1000 and more are copies."""
    found = []
    for batch in batches:
        assert_same(batch["x"], collated([ROWS[number % 1000] for number in batch["id"]]))
        found.append(batch["id"].tolist())
    return found


def mask_of(rows, axes, side="right"):
    return collated([np.ones([row.shape[axis] for axis in axes], bool) for row in rows], False, side)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("sizes", [[None], [None, 3], [3, None], [None, None], [None, 3, None]], ids=str)
@pytest.mark.parametrize("swap", ["none", "col_cfg", "query"])
def test_a_mask_covers_the_dimensions_that_vary(session, rng, sizes, side, swap):
    rows = [random_array(rng, "float32", [size or rng.integers(0, 5) for size in sizes]) for _ in range(11)]
    table = pa.table({"x": variable_column(rows, "float32", sizes)})
    session.register("t", table, "x: {dyn_dim: -1}" if swap == "col_cfg" else None)
    frame = session.sql("SELECT dyn_dim(x, -1) AS x FROM t" if swap == "query" else "FROM t")
    if swap != "none":
        rows, sizes = [row.swapaxes(0, -1) for row in rows], sizes[::-1]
    axes = [axis for axis, size in enumerate(sizes) if size is None]
    batches = frame.batches(4, masks=True, side=side, pad_value=1)
    for batch, start in zip(batches, (0, 4, 8), strict=True):
        assert list(batch) == ["x", "x_mask"]
        assert_same(batch["x"], collated(rows[start : start + 4], 1, side))
        assert_same(batch["x_mask"], mask_of(rows[start : start + 4], axes, side))


@pytest.mark.parametrize("format", ["numpy", "torch"])
def test_a_mask_is_the_sibling_of_each_field_that_varies(session, format):
    session.register("t", TABLE)
    frame = session.sql("SELECT id, {a: x, even: tensor_pad(x, [2]), inner: {b: x, w: 'w'}} AS s FROM t")
    batch = next(frame.batches(5, format, masks=True))
    assert set(batch) == {"id", "s"}
    assert set(batch["s"]) == {"a", "a_mask", "even", "inner"}
    assert set(batch["s"]["inner"]) == {"b", "b_mask", "w"}
    for mask in (batch["s"]["a_mask"], batch["s"]["inner"]["b_mask"]):
        assert type(mask) is type(batch["id"])
        assert_same(np.asarray(mask), mask_of(ROWS[:5], [0]))


def test_a_batch_that_needs_no_padding_still_has_its_mask(frame):
    assert_same(next(frame.batches(1, masks=True))["x_mask"], np.ones((1, 1), bool))


@pytest.mark.parametrize("columns", ["x, id AS x_mask", "id AS x_mask, x", "{x: x, x_mask: id} AS s"])
def test_the_name_of_a_mask_is_taken(session, frame, columns):
    with refused("x_mask"):
        session.sql(f"SELECT {columns} FROM t").batches(2, masks=True)


def test_a_seed_fixes_the_order(frame):
    batches = frame.batches(16, shuffle=True, seed=0)
    order = checked_ids(batches)
    assert [len(batch) for batch in order] == [16] * 12 + [11]
    assert sorted(ids(batches)) == list(range(COUNT)) != ids(batches)
    assert checked_ids(batches) == checked_ids(pickle.loads(pickle.dumps(batches))) == order
    assert checked_ids(frame.batches(16, shuffle=True, seed=np.int64(0))) == order
    assert checked_ids(frame.batches(16, shuffle=True, seed=1)) != order


def test_without_a_seed_each_pass_has_a_new_order(frame):
    batches = frame.batches(16, shuffle=True)
    first, second = ids(batches), ids(batches)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(COUNT))


def test_a_seed_alone_does_not_shuffle(frame):
    assert ids(frame.batches(16, seed=5)) == list(range(COUNT))


def test_each_loop_is_a_whole_pass(frame):
    batches = frame.batches(16)
    assert isinstance(batches, tensql.Batches)
    for _ in batches:
        break
    assert ids(batches) == list(range(COUNT))
    assert ids([next(batches)]) == list(range(16))
    assert ids(batches) == list(range(COUNT))
    assert ids([next(batches)]) == list(range(16, 32))


def test_loops_may_be_nested(frame):
    batches = frame.batches(100)
    starts = [(outer["id"][0], inner["id"][0]) for outer in batches for inner in batches]
    assert starts == list(itertools.product([0, 100, 200], repeat=2))


def test_a_loop_starts_again_after_next_ended_a_pass(frame):
    batches = frame.batches(COUNT)
    assert ids([next(batches)]) == list(range(COUNT))
    assert next(batches, None) is None
    assert ids(batches) == list(range(COUNT))


def test_a_small_shuffle_is_uniform(session):
    session.register("t", pa.concat_tables([pa.table({"id": [0, 1]}), pa.table({"id": [2]})]))
    frame = session.table("t")
    orders = Counter(tuple(ids(frame.batches(2, shuffle=True, seed=seed))) for seed in range(180))
    # Chi-squared with 5 degrees of freedom passes 25 once in 7,000 draws.
    assert sum((orders[order] - 30) ** 2 / 30 for order in itertools.permutations(range(3))) < 25


# 16 MB in order, which is 16 windows under a memory limit of 4 MB.
SORTED = np.arange(16384 * 128).reshape(-1, 128)


def sorted_store(kind, folder):
    table = pa.table({"id": range(len(SORTED)), "x": fixed_column(SORTED, "int64", [128])})
    if kind == "files":
        for start in range(0, len(table), 3000):
            write(table.slice(start, 3000), folder / f"{start:05}.arrow", rows=700)
        return folder
    name, rows, compression = {
        "one batch": ("t.arrow", None, None),
        "stream": ("t.arrows", 100, None),
        "compressed": ("t.arrow", 200, "lz4"),
        "parquet": ("t.parquet", 200, None),
    }.get(kind, (None, None, None))
    return write(table, folder / name, rows, compression) if name else table


def assert_mixed(found, expected):
    assert_same(np.sort(found), expected)
    assert abs(np.corrcoef(found, np.arange(len(found)))[0, 1]) < 0.5, "the blocks are in order"
    assert np.mean(np.abs(np.diff(found)) <= 2) < 0.05, "the rows of a block are in order"
    assert np.median(np.ptp(found[: len(found) // 64 * 64].reshape(-1, 64), axis=1)) > len(SORTED) / 8


@pytest.mark.parametrize("kind", ["memory", "one batch", "stream", "compressed", "parquet", "files"])
def test_a_store_of_many_windows_is_mixed(tmp_path, kind):
    store = sorted_store(kind, tmp_path)

    def order(query, seed, threads=2):
        session = tensql.Session(memory_limit="4MB", threads=threads)
        session.register("t", store)
        batches = list(session.sql(query).batches(500, shuffle=True, seed=seed))
        found = np.array(ids(batches))
        assert np.array_equal(np.concatenate([batch["x"] for batch in batches]), SORTED[found])
        return found

    first, everything = order("FROM t", 1), np.arange(len(SORTED))
    assert_mixed(first, everything)
    assert_same(order("FROM t", 1, threads=3), first)
    filtered = order("SELECT id, x FROM t WHERE id % 3 > 0", 2)
    assert_mixed(filtered, everything[everything % 3 > 0])
    assert len(np.intersect1d(first[:500], filtered[:500])) < 250


@pytest.mark.parametrize("kind", ["files", "parquet"])
def test_row_numbers_stay_with_their_rows(tmp_path, kind):
    session = tensql.Session(memory_limit="4MB", threads=2)
    frame = session.sql(f"FROM read_tensors('{sorted_store(kind, tmp_path)}', NULL, {{row_index: 'n'}})")
    ranks = [list(frame.batches(500, shuffle=True, seed=3, shard=(rank, 2))) for rank in range(2)]
    for batch in itertools.chain(*ranks):
        assert batch["n"].tolist() == batch["id"].tolist()
    assert_mixed(np.array(ids(itertools.chain(*ranks))), np.arange(len(SORTED)))


@pytest.mark.parametrize("key", ["x", "length"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_buckets_pad_less(session, frame, key, shuffle):
    frame = session.sql("SELECT id, x, tensor_len(x) - 20.5 AS length FROM t")
    batches = checked_ids(frame.batches(8, bucket_by=key, shuffle=shuffle, seed=0))
    assert sorted(itertools.chain(*batches)) == list(range(COUNT))
    assert [len(batch) for batch in batches] == [8] * 25 + [3]
    lengths = [[len(ROWS[number]) for number in batch] for batch in batches]
    # Lengths run from 1 to 50, with four rows of each, so neighbours in sorted order differ little.
    assert max(np.ptp(batch) for batch in lengths[:-1]) <= 3
    longest = [max(batch) for batch in lengths[:-1]]
    assert (longest not in (sorted(longest), sorted(longest)[::-1])) == shuffle


def test_buckets_go_by_the_count_of_elements(session):
    shapes = [(1, 9), (3, 1), (4, 2), (1, 2)]
    rows = variable_column([np.ones(shape) for shape in shapes], "float64", [None, None])
    session.register("t", pa.table({"id": range(4), "x": rows}))
    assert sorted(sorted(ids([batch])) for batch in session.table("t").batches(2, bucket_by="x")) == [
        [0, 2],
        [1, 3],
    ]


def test_buckets_are_sorted_in_pools_of_64_batches(session, rng):
    keys = rng.permutation(300)
    session.register("t", pa.table({"id": keys}))
    pools = [sorted(keys[start : start + 128]) for start in (0, 128, 256)]
    assert ids(session.table("t").batches(2, bucket_by="id")) == list(itertools.chain(*pools))


def test_drop_last_does_not_pick_on_a_length(frame):
    dropped = []
    for seed in range(8):
        kept = ids(frame.batches(16, bucket_by="x", shuffle=True, seed=seed, drop_last=True))
        dropped += [len(ROWS[number]) for number in set(range(COUNT)) - set(kept)]
    assert len(dropped) == 8 * 11
    assert 18 < np.mean(dropped) < 33


EVERY = list(range(COUNT))
TWICE = EVERY + [number + 1000 for number in EVERY]
QUERIES = {
    "FROM t": EVERY,
    "FROM memory": EVERY,
    "SELECT id + 1000 AS id, x * 1 AS x FROM t": TWICE[COUNT:],
    "SELECT * FROM t WHERE id % 3 = 0 AND id < 150": EVERY[:150:3],
    "SELECT * FROM t WHERE id < 2": [0, 1],
    "SELECT * FROM t WHERE id < 0": [],
    "SELECT * FROM t LIMIT 50 OFFSET 7": EVERY[7:57],
    "SELECT * FROM t WHERE id % 2 = 1 LIMIT 30": EVERY[1:60:2],
    "SELECT * FROM t ORDER BY id DESC LIMIT 41": EVERY[-41:],
    "SELECT * FROM t ORDER BY id % 2": EVERY,
    "SELECT unnest([id, id + 1000]) AS id, x FROM t": TWICE,
    "SELECT id, tensor_sum_agg(x) AS x FROM t GROUP BY id": EVERY,
    "SELECT a.id, b.x FROM t a JOIN memory b ON a.id = b.id": EVERY,
    "SELECT id, x FROM t WHERE id IN (SELECT 2 * id FROM memory)": EVERY[::2],
    "SELECT id, x FROM t UNION ALL SELECT id + 1000, x FROM memory": TWICE,
    "SELECT CAST(row_number() OVER (ORDER BY id) AS BIGINT) - 1 AS id, x FROM t": EVERY,
}


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """Sessions over the same tables, as the ranks of one job would have on unlike machines."""
    folder = tmp_path_factory.mktemp("shards")
    for start, stop in itertools.pairwise([0, 1, 90, 90, 131, COUNT]):
        write(TABLE[start:stop], folder / f"{start:03}-{stop:03}.parquet", rows=17)
    sessions = [tensql.Session(threads=threads) for threads in (1, 2, 5)]
    for session in sessions:
        session.register("t", folder)
        session.register("memory", pa.Table.from_batches(TABLE.to_batches(max_chunksize=40)))
    return sessions


@pytest.mark.parametrize("query", QUERIES)
def test_ranks_share_out_the_rows(machines, rng, query):
    frames, expected = [session.sql(query) for session in machines], QUERIES[query]
    orders = [{}, {"shuffle": True}, {"shuffle": True, "seed": int(rng.integers(2**63))}]
    for order, bucket_by, drop_last in itertools.product(orders, [None, "x"], [False, True]):
        world, size = int(rng.choice([1, 2, 3, 5])), int(rng.choice([2, 7, 16]))
        options = order | {"bucket_by": bucket_by, "drop_last": drop_last, "even": len(expected) >= world}
        note = f"{world} ranks, size {size}, {options}"
        ranks = [
            checked_ids(frames[rank % 3].batches(size, shard=(rank, world), **options))
            for rank in range(world)
        ]
        found = [number for batches in ranks for batch in batches for number in batch]
        assert len(set(found)) == len(found) and set(found) <= set(expected), note
        sizes, (steps, rest) = (
            [[len(batch) for batch in own] for own in ranks],
            divmod(len(expected), world * size),
        )
        if drop_last:
            assert sizes == [[size] * steps] * world, note
            continue
        assert len(found) == len(expected) and all(0 < rows <= size for own in sizes for rows in own), note
        assert not options["even"] or [len(own) for own in sizes] == [steps + (rest > 0)] * world, note
        assert bucket_by or np.ptp([sum(own) for own in sizes]) <= 1, note


@pytest.mark.parametrize("query", ["FROM t", "SELECT * FROM t WHERE id % 5 > 0"])
def test_only_a_seed_moves_rows_between_ranks(session, frame, query):
    def rows(**options):
        return set(ids(session.sql(query).batches(16, shard=(0, 2), **options)))

    assert rows(shuffle=True) == rows(shuffle=True)
    assert rows(shuffle=True, seed=1) == rows(shuffle=True, seed=1) != rows(shuffle=True, seed=2)


@pytest.mark.parametrize("query", ["FROM t", "SELECT * FROM t WHERE id >= 0", "SELECT DISTINCT id FROM t"])
def test_drop_last_gives_every_rank_as_many_batches(session, query):
    """Of 11 rows, two of three ranks could otherwise fill a second batch."""
    session.register("t", pa.Table.from_batches(pa.table({"id": range(11)}).to_batches(max_chunksize=2)))
    ranks = [list(session.sql(query).batches(2, shard=(rank, 3), drop_last=True)) for rank in range(3)]
    assert [len(batches) for batches in ranks] == [1, 1, 1]


def test_a_rank_of_a_table_reads_only_its_rows(session):
    session.register("t", pa.table({"id": range(4), "x": [[1], [2], [3], []]}))
    frame, outcomes = session.sql("SELECT id, tensor_max(x) AS top FROM t"), []
    for rank in range(4):
        try:
            outcomes += ids(frame.batches(1, shard=(rank, 4)))
        except tensql.Error:
            outcomes.append(-1)
    assert sorted(outcomes) == [-1, 0, 1, 2]


@pytest.mark.parametrize(
    "query", ["SELECT * FROM t WHERE random() < 0.5", "SELECT * FROM t ORDER BY random()"]
)
def test_rows_that_depend_on_chance_cannot_be_shared_out(session, frame, query):
    with refused("random"):
        next(session.sql(query).batches(2, shard=(0, 2)))


def test_a_value_that_depends_on_chance_can(session, frame):
    noisy = session.sql("SELECT id, random() AS noise FROM t")
    assert sorted(ids(itertools.chain(*(noisy.batches(9, shard=(rank, 2)) for rank in range(2))))) == EVERY


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        ({"shard": 1}, ["shard"]),
        ({"shard": (0, 1, 2)}, ["shard"]),
        ({"shard": (2, 2)}, ["rank"]),
        ({"shard": (-1, 2)}, ["rank"]),
        ({"shard": (0.5, 2)}, ["rank"]),
        ({"shard": (0, 0)}, ["world"]),
        ({"shuffle": True, "seed": "1"}, ["seed"]),
        ({"shuffle": True, "seed": 1.5}, ["seed"]),
        ({"shuffle": True, "seed": -1}, ["seed"]),
        ({"bucket_by": "token"}, ["did you mean 'tokens'"]),
        ({"bucket_by": "text"}, ["bucket_by", "text"]),
        ({"bucket_by": len}, ["bucket_by"]),
    ],
)
def test_bad_arguments_fail_at_the_call(session, arguments, causes):
    session.register("t", pa.table({"tokens": [[1]], "text": ["a"]}))
    with refused(*causes):
        session.table("t").batches(2, **arguments)
