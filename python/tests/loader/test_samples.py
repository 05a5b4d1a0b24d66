"""Samples of several rows or of parts of rows, and batches with a budget of tokens."""

import datetime
import itertools
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_same, collated, fixed_column, random_array, refused, variable_column, write

SHUFFLED = {"shuffle": True, "seed": 3}


@pytest.fixture(params=["memory", "parquet"])
def frame_of(request, session, tmp_path):
    def register(**columns):
        table = pa.table(columns)
        in_memory = pa.Table.from_batches(table.to_batches(max_chunksize=5), table.schema)
        session.register(
            "t", in_memory if request.param == "memory" else write(table, tmp_path / "t.parquet", 4)
        )
        return session.table("t")

    return register


def joined(batches, name):
    return np.concatenate([np.asarray(batch[name]) for batch in batches])


@pytest.mark.parametrize("steps", [1, 2, 7, 23])
@pytest.mark.parametrize("format", ["numpy", "torch"])
def test_a_sequence_starts_at_every_row(frame_of, rng, steps, format):
    x = random_array(rng, "float32", (23, 2, 3))
    batches = frame_of(id=range(23), x=fixed_column(x, "float32", [2, 3])).batches(4, format, sequence=steps)
    windows = sliding_window_view(np.arange(23), steps)
    assert len(batches) == len(range(0, len(windows), 4))
    for batch, start in zip(batches, range(0, len(windows), 4), strict=True):
        assert_same(np.asarray(batch["id"]), windows[start : start + 4])
        assert_same(np.asarray(batch["x"]), x[windows[start : start + 4]])


@pytest.mark.parametrize("options", [{}, SHUFFLED], ids=str)
def test_too_few_rows_for_a_sequence(frame_of, options):
    batches = frame_of(id=range(3)).batches(2, sequence=4, **options)
    assert (list(batches), len(batches)) == ([], 0)


def test_a_sequence_of_other_kinds_of_column(frame_of):
    rows = [np.arange(1 + number % 3) + 10 * number for number in range(5)]
    words, fields = list("abcde"), [{"n": -number} for number in range(5)]
    frame = frame_of(x=variable_column(rows, "int64", [None]), word=words, s=fields)
    [batch] = frame.batches(9, sequence=3, masks=True, pad_value=-1)
    windows = sliding_window_view(np.arange(5), 3)
    assert_same(batch["x"], collated(rows, -1)[windows])
    assert_same(batch["x_mask"], collated(rows, -1)[windows] >= 0)
    assert_same(batch["s"]["n"], -windows)
    assert batch["word"] == [list("abc"), list("bcd"), list("cde")]


def test_overlapping_sequences_share_no_memory(frame_of):
    [batch] = frame_of(id=range(4)).batches(9, sequence=2)
    batch["id"][0, 1] = 99
    assert batch["id"].tolist() == [[0, 99], [1, 2], [2, 3]]


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ("FROM t", np.arange(60)),
        ("SELECT * FROM t WHERE id % 4 > 0", np.arange(60)[np.arange(60) % 4 > 0]),
        ("FROM t ORDER BY id DESC", np.arange(60)[::-1]),
        ("SELECT id FROM t GROUP BY id ORDER BY id", np.arange(60)),
    ],
)
@pytest.mark.parametrize("options", [{}, SHUFFLED], ids=str)
def test_ranks_share_out_whole_sequences(session, frame_of, query, ids, options):
    frame_of(id=range(60))
    ranks = [list(session.sql(query).batches(4, sequence=5, shard=(rank, 3), **options)) for rank in range(3)]
    found, expected = joined(itertools.chain(*ranks), "id").tolist(), sliding_window_view(ids, 5).tolist()
    assert sorted(found) == sorted(expected)
    assert (found != expected) == bool(options)
    assert len({len(batches) for batches in ranks}) == 1


def dates(*texts):
    return [datetime.date.fromisoformat(text) for text in texts]


# The numbers of steps since the first row: there are gaps after 3, 6 and 8.
TICKS = np.array([0, 1, 2, 3, 5, 6, 8, 11, 12, 13, 14, 15, 16, 17])
STEPS = {
    "integers": 100 + 6 * TICKS,
    "descending": 100 - 6 * TICKS,
    "past 2**53": 2**62 + TICKS,
    "unsigned": np.uint64(2**63 + 5) + TICKS.astype("uint64"),
    "floats": (0.1 * TICKS).astype("float32"),
    "hours": np.datetime64("2020-02-28", "ns") + TICKS * np.timedelta64(6, "h"),
    "days": np.datetime64("2020-02-20") + TICKS,
    "durations": TICKS.astype("timedelta64[s]"),
    "first of the month": pd.date_range("2019-12-01", periods=18, freq="MS")[TICKS],
    "end of the month": pd.date_range("2019-12-01", periods=18, freq="ME")[TICKS],
    "dates of months": (np.datetime64("2019-12") + TICKS).astype("datetime64[D]"),
    "months in a time zone": pd.date_range("2019-12-01", periods=18, freq="MS", tz="Europe/Berlin")[TICKS],
    "quarters": pd.date_range("2019-10-01", periods=18, freq="QS")[TICKS],
    "years": pd.date_range("2001-01-01", periods=18, freq="YS")[TICKS],
}


@pytest.mark.parametrize("kind", STEPS)
def test_sequences_leave_out_gaps(frame_of, kind):
    frame = frame_of(id=range(len(TICKS)), time=STEPS[kind])
    for steps, options in itertools.product([1, 2, 4, 8], [{}, SHUFFLED]):
        windows = sliding_window_view(np.arange(len(TICKS)), steps)
        expected = [rows.tolist() for rows in windows if np.all(np.diff(TICKS[rows]) == 1)]
        batches = frame.batches(3, sequence=steps, sequence_by="time", **options)
        found = [rows for batch in batches for rows in batch["id"].tolist()]
        assert (sorted(found) if options else found) == expected
        assert len(batches) == len(expected[::3])


def test_a_step_back_is_a_gap(frame_of):
    batches = frame_of(time=[10, 11, 12, 0, 1, 2]).batches(9, sequence=2, sequence_by="time")
    assert next(batches)["time"].tolist() == [[10, 11], [11, 12], [0, 1], [1, 2]]


def test_steps_of_30_days_are_not_months(frame_of):
    times = dates("2022-12-31", "2023-01-30", "2023-03-01", "2023-03-31")
    assert (
        len(joined(frame_of(id=range(4), time=times).batches(9, sequence=2, sequence_by="time"), "id")) == 3
    )


@pytest.mark.parametrize(
    ("times", "words"),
    [
        ([5, 6, 6, 7], ["rows 1 and 2", "6"]),
        ([5, 6, 7, 5], ["rows 0 and 3", "5"]),
        ([0.5, 1.5, 1.5], ["rows 1 and 2", "1.5"]),
        (dates("2020-01-01", "2020-02-01", "2020-02-01"), ["rows 1 and 2", "2020-02-01"]),
        ([1, None, 3], ["row 1", "null"]),
    ],
)
@pytest.mark.parametrize("options", [{}, SHUFFLED], ids=str)
def test_a_repeated_or_missing_time_is_an_error(frame_of, times, words, options):
    with refused("sequence_by", "'time'", *words):
        next(frame_of(time=times).batches(2, sequence=2, sequence_by="time", **options))


def packed(rows, length, fill=0, side="right"):
    """The samples of rows that are joined along their first axis, and their segments."""
    cells, owners = np.concatenate(rows), np.repeat(range(len(rows)), [len(row) for row in rows])
    samples, segments = [], []
    for start in range(0, len(cells), length):
        own = cells[start : start + length]
        padding = (0, length - len(own)) if side == "right" else (length - len(own), 0)
        samples.append(np.pad(own, [padding] + [(0, 0)] * (own.ndim - 1), constant_values=fill))
        segments.append(
            np.pad(np.unique(owners[start : start + length], return_inverse=True)[1] + 1, padding)
        )
    return np.stack(samples), np.stack(segments)


def documents(rng, count=30):
    """Rows of distinct tokens from 1 up. Some are empty, and some longer than several samples."""
    lengths = rng.choice([0, 1, 2, 5, 8, 21], count)
    return np.split(np.arange(1, lengths.sum() + 1, dtype="int32"), np.cumsum(lengths)[:-1])


@pytest.mark.parametrize("length", [1, 8, 13, 1000])
@pytest.mark.parametrize("side", ["right", "left"])
def test_rows_are_joined_and_cut(frame_of, rng, length, side):
    tokens = documents(rng)
    features = [random_array(rng, "float32", (len(row), 3)) for row in tokens]
    frame = frame_of(
        tokens=variable_column(tokens, "int32", [None], ["pos"]),
        x=variable_column([row.T for row in features], "float32", [3, None], ["feature", "pos"]),
    )
    loader = frame.batches(4, pack=("pos", length), pad_value={"tokens": -100}, side=side, masks=True)
    batches, (expected, segments) = list(loader), packed(tokens, length, -100, side)
    assert len(loader) == len(batches) == len(expected[::4])
    assert_same(joined(batches, "tokens"), expected)
    assert_same(joined(batches, "x"), packed(features, length, 0, side)[0].swapaxes(1, 2))
    for name in ("tokens", "x"):
        assert_same(joined(batches, f"{name}_segments"), segments)
        assert_same(joined(batches, f"{name}_mask"), segments > 0)


def test_rows_of_one_size_are_packed_too(frame_of):
    x = np.arange(42).reshape(7, 3, 2)
    batches = list(frame_of(x=fixed_column(x, "int64", [3, 2], ["pos", "d"])).batches(2, pack=("pos", 5)))
    for name, expected in zip(["x", "x_segments"], packed(list(x), 5), strict=True):
        assert_same(joined(batches, name), expected)


@pytest.mark.parametrize("options", [{}, SHUFFLED, {"shuffle": "blocks", "window": 300, "seed": 3}], ids=str)
def test_ranks_share_out_packed_samples_and_resume(frame_of, rng, options):
    tokens = documents(rng, 60)
    frame = frame_of(tokens=variable_column(tokens, "int32", [None], ["pos"]))

    def loader(rank):
        return frame.batches(3, pack=("pos", 8), shard=(rank, 2), **options)

    ranks = [list(loader(rank)) for rank in range(2)]
    assert len(ranks[0]) == len(ranks[1]) == len(loader(0))
    found, segments = (joined(ranks[0] + ranks[1], name) for name in ("tokens", "tokens_segments"))
    assert_same(np.sort(found[segments > 0]), np.concatenate(tokens))
    owners = np.repeat(range(len(tokens)), [len(row) for row in tokens])
    for sample, numbers in zip(found, segments, strict=True):
        own = owners[sample[numbers > 0] - 1]
        assert_same(numbers[numbers > 0], np.cumsum(np.diff(own, prepend=-1) != 0))
    assert (found.tolist() != packed(tokens, 8)[0].tolist()) == bool(options)
    if options.get("shuffle") != "blocks":
        assert sorted(found.tolist()) == packed(tokens, 8)[0].tolist()

    broken, resumed = loader(0), loader(1)
    list(itertools.islice(broken, 2))
    resumed.load_state_dict(json.loads(json.dumps(broken.state_dict())))
    assert_same(joined(resumed, "tokens"), joined(ranks[1][2:], "tokens"))


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("options", [{}, SHUFFLED, {"shuffle": "blocks"}], ids=str)
def test_nothing_to_pack(frame_of, count, options):
    frame = frame_of(x=variable_column([np.zeros(0)] * count, "float64", [None], ["pos"]))
    assert list(frame.batches(2, pack=("pos", 4), **options)) == []


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"a": [(2, 1), (3, 1)], "b": [(2, 1), (4, 1)]}, ["'b'", "size 4", "3"]),
        ({"a": [(2, 1), (3, 2)]}, ["'a'", "tensor_pad"]),
        ({"a": [(2, 1), None, (3, 1)]}, ["'a'", "null"]),
        ({"a": [(2, 1)], "a_segments": [(2, 1)]}, ["'a_segments'", "taken"]),
    ],
)
def test_rows_that_cannot_be_packed(session, shapes, words):
    rows = {name: [shape and np.ones(shape) for shape in own] for name, own in shapes.items()}
    columns = {
        name: variable_column(own, "float64", [None, None], ["pos", "d"]) for name, own in rows.items()
    }
    session.register("t", pa.table(columns))
    with refused(*words):
        list(session.table("t").batches(2, pack=("pos", 8)))


@pytest.mark.parametrize("options", [{}, SHUFFLED], ids=str)
@pytest.mark.parametrize(("size", "budget"), [(8, 40), (8, 100), (3, 1000), (120, 64)])
def test_batches_fill_their_budget_of_tokens(frame_of, rng, options, size, budget):
    lengths = np.append(rng.integers(0, 40, 119), 40)
    rows = [np.full((2, length), number) for number, length in enumerate(lengths)]
    frame = frame_of(id=range(120), x=variable_column(rows, "int64", [2, None]))
    loader = frame.batches(size, bucket_by="x", max_tokens=budget, **options)
    batches = list(loader)
    assert sorted(joined(batches, "id")) == list(range(120))
    for batch in batches:
        assert_same(batch["x"], collated([rows[number] for number in batch["id"]]))

    # All rows are in one pool, where no cut makes fewer batches than taking rows while they fit.
    expected = [[]]
    for length in sorted(lengths):
        if len(expected[-1]) == size or (len(expected[-1]) + 1) * length > budget:
            expected.append([])
        expected[-1].append(length)
    assert sorted(sorted(lengths[batch["id"]]) for batch in batches) == sorted(expected)
    assert len(loader) == len(expected)


def test_a_row_above_the_budget_is_an_error(frame_of):
    with refused("sample 1", "length 5", "max_tokens", "tensor_slice"):
        next(frame_of(x=[[1], [1] * 5]).batches(2, bucket_by="x", max_tokens=4))


def test_ranks_need_a_seed_to_agree_on_a_budget(frame_of):
    frame, options = frame_of(x=[[1] * n for n in range(1, 9)]), {"bucket_by": "x", "max_tokens": 9}
    with refused("seed", "even=False"):
        next(frame.batches(4, shuffle=True, shard=(0, 2), **options))
    ranks = [frame.batches(4, shuffle=True, shard=(rank, 2), even=False, **options) for rank in range(2)]
    assert sorted(n for batch in itertools.chain(*ranks) for n in batch["x"].sum(1)) == list(range(1, 9))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"shuffle": "yes"}, ["shuffle", "'blocks'", "'yes'"]),
        ({"window": "1MB"}, ["window", "'blocks'"]),
        ({"shuffle": True, "window": 100}, ["window", "'blocks'"]),
        ({"shuffle": "blocks", "window": 0}, ["window"]),
        ({"shuffle": "blocks", "window": "large"}, ["window", "large"]),
        ({"sequence": 0}, ["sequence"]),
        ({"sequence": 1.5}, ["sequence"]),
        ({"sequence": 2**70}, ["sequence"]),
        ({"sequence": 2, "shuffle": "blocks"}, ["shuffle=True"]),
        ({"sequence_by": "time"}, ["sequence_by needs sequence"]),
        ({"sequence": 2, "sequence_by": "tine"}, ["did you mean 'time'"]),
        ({"sequence": 2, "sequence_by": "text"}, ["sequence_by", "'text'"]),
        ({"sequence": 2, "sequence_by": "tokens"}, ["sequence_by", "'tokens'"]),
        ({"sequence": 2, "sequence_by": 0}, ["sequence_by"]),
        ({"max_tokens": 8}, ["max_tokens needs bucket_by"]),
        ({"max_tokens": 0, "bucket_by": "tokens"}, ["max_tokens"]),
        ({"max_tokens": 8, "bucket_by": "even"}, ["max_tokens", "'even'", "?"]),
        ({"pack": 8}, ["pack", "(dimension, length)"]),
        ({"pack": (8, "pos")}, ["pack", "(dimension, length)"]),
        ({"pack": ("pos", 0)}, ["pack", "length"]),
        ({"pack": ("pos", 8)}, ["'pos'", "'time'", "leave it out"]),
        ({"pack": ("pos", 8), "sequence": 2}, ["pack", "sequence"]),
        ({"pack": ("pos", 8), "bucket_by": "tokens"}, ["pack", "bucket_by"]),
    ],
    ids=str,
)
def test_bad_arguments_fail_at_the_call(session, arguments, words):
    tokens = variable_column([np.ones(2)], "float64", [None], ["pos"])
    even = fixed_column([np.ones(2)], "float64", [2], ["pos"])
    session.register("t", pa.table({"tokens": tokens, "even": even, "time": [1], "text": ["a"]}))
    with refused(*words):
        session.table("t").batches(2, **arguments)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ([0, 60, 120, 179, 240, 300, 360], "from 120 to 179 at row 3"),
        ([*range(0, 1200, 60), 1141], "from 1140 to 1141 at row 20"),
        ([3, 0, 4, 1, 5, 2], "ORDER BY"),
        ([0.0, 1.0, float("nan"), 3.0], "row 2 is NaN"),
    ],
)
def test_steps_that_would_lose_most_sequences_are_refused(session, times, cause):
    session.register("t", {"time": times})
    with refused("time", cause):
        list(session.table("t").batches(4, sequence=2, sequence_by="time"))
