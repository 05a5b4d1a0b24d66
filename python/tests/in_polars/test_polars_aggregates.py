"""The aggregates wherever Polars aggregates, against NumPy."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import tensql
from support import assert_rows, collated, fixed_column, random_array, variable_column

COUNT = 14
ID, X, V = pl.col("id"), pl.col("x"), pl.col("v")


def mask(rows):
    return collated([np.ones(len(row), bool) for row in rows], False)


# For each aggregate, its call on a column, and its value from a list of rows.
SKIP_NULLS = {
    "tensor_sum_agg": (lambda x: x.sum_agg("pos"), lambda rows: np.concatenate(rows).sum(0)),
    "tensor_mean_agg": (lambda x: x.mean_agg("pos"), lambda rows: np.concatenate(rows).mean(0)),
    "tensor_min_agg": (lambda x: x.min_agg("pos"), lambda rows: np.concatenate(rows).min(0)),
    "tensor_max_agg": (lambda x: x.max_agg(None), lambda rows: np.concatenate(rows).max()),
    "tensor_std_agg": (lambda x: x.std_agg("pos"), lambda rows: np.concatenate(rows).std(0, ddof=1)),
    "tensor_var_agg": (lambda x: x.var_agg(["pos", "c"]), lambda rows: np.concatenate(rows).var(ddof=1)),
    "tensor_std_pop_agg": (lambda x: x.std_pop_agg("pos"), lambda rows: np.concatenate(rows).std(0)),
    "tensor_var_pop_agg": (lambda x: x.var_pop_agg("pos"), lambda rows: np.concatenate(rows).var(0)),
    "tensor_nansum_agg": (lambda x: x.nansum_agg("pos"), lambda rows: np.concatenate(rows).sum(0)),
    "tensor_nanmean_agg": (lambda x: x.nanmean_agg("pos"), lambda rows: np.concatenate(rows).mean(0)),
    "tensor_nanmin_agg": (lambda x: x.nanmin_agg("pos"), lambda rows: np.concatenate(rows).min(0)),
    "tensor_nanmax_agg": (lambda x: x.nanmax_agg("pos"), lambda rows: np.concatenate(rows).max(0)),
    "tensor_nanstd_agg": (lambda x: x.nanstd_agg("pos"), lambda rows: np.concatenate(rows).std(0, ddof=1)),
    "tensor_weighted_mean_agg": (
        lambda x: x.weighted_mean_agg(["pos", "c"], tensql.lit([1, 2, 5], ["c"])),
        lambda rows: np.average(np.concatenate(rows).mean(0), weights=[1, 2, 5]),
    ),
    "tensor_top_k_agg": (
        lambda x: x.top_k_agg(2, 0, "pos").struct.field("values"),
        lambda rows: -np.sort(-np.concatenate(rows), 0)[:2].T,
    ),
    "tensor_histogram_agg": (
        lambda x: x.histogram_agg([-1e9, 0, 1e9], ["pos", "c"]),
        lambda rows: np.histogram(np.concatenate(rows), [-1e9, 0, 1e9])[0],
    ),
    "tensor_cov_agg": (lambda x: x.cov_agg("c", "pos"), lambda rows: np.cov(np.concatenate(rows).T)),
    "tensor_padding_lengths": (
        lambda x: x.padding_lengths().tensor(),
        lambda rows: np.max([row.shape for row in rows], 0),
    ),
}
JOINING = {
    "tensor_stack_agg": (
        lambda x: x.sum("pos").tensor.stack_agg(),
        lambda rows: np.stack([x.sum(0) for x in rows]),
    ),
    "tensor_concat_agg": (lambda x: x.concat_agg("pos"), np.concatenate),
    "tensor_collate": (
        lambda x: x.collate(pad_value=-1, side="left"),
        lambda rows: collated(rows, -1, "left"),
    ),
    "tensor_collate_mask": (lambda x: x.collate_mask("pos"), mask),
}
AGGREGATES = SKIP_NULLS | JOINING

# For each place, the query, and the ids that go into each row of its result.
GROUPS = [list(range(key, COUNT, 3)) for key in range(3)]
PLACES = {
    "select": (lambda frame, value: frame.select(value), [range(COUNT)]),
    "group_by": (lambda frame, value: frame.group_by("key").agg(value).sort("key"), GROUPS),
    "over": (lambda frame, value: frame.select(value.over("key")), [GROUPS[id % 3] for id in range(COUNT)]),
    "rolling": (
        lambda frame, value: frame.rolling("id", period="4i").agg(value),
        [range(max(id - 3, 0), id + 1) for id in range(COUNT)],
    ),
    "group_by_dynamic": (
        lambda frame, value: frame.group_by_dynamic("id", every="5i").agg(value),
        [range(id, min(id + 5, COUNT)) for id in range(0, COUNT, 5)],
    ),
}


def sample(rng, nulls=()):
    """A frame in two chunks, and the rows of its columns: `x` is [pos=2, c=3], and `v` is [pos=?, c=3]."""
    x = [None if id in nulls else random_array(rng, "float64", (2, 3)) for id in range(COUNT)]
    v = [None if id in nulls else random_array(rng, "float64", (2 + id % 4, 3)) for id in range(COUNT)]
    columns = {
        "id": range(COUNT),
        "key": [id % 3 for id in range(COUNT)],
        "x": fixed_column(x, "float64", (2, 3), ["pos", "c"]),
        "v": variable_column(v, "float64", (None, 3), ["pos", "c"]),
    }
    frame = pl.DataFrame(pa.table(columns))
    return pl.concat([frame[:10], frame[10:]], rechunk=False), x, v


def check(frame, query, expected):
    """Every engine gives these rows as `result`, in the type that the plan promised."""
    lazy = query(frame.lazy())
    for found in query(frame), lazy.collect(engine="in-memory"), lazy.collect(engine="streaming"):
        assert found.schema == lazy.collect_schema()
        assert_rows(tensql.to_arrow(found)["result"], expected, 1e-9)


def check_in(place, frame, value, expected):
    """`expected` gives the value from a group's ids."""
    query, groups = PLACES[place]
    check(frame, lambda frame: query(frame, value.alias("result")), [expected(ids) for ids in groups])


def over_rows(oracle, rows, keep=lambda id: True):
    def expected(ids):
        kept = [rows[id] for id in ids if rows[id] is not None and keep(id)]
        return np.asarray(oracle(kept)) if kept else None

    return expected


def test_every_aggregate_is_covered():
    assert set(AGGREGATES) == {each["name"] for each in tensql._native.registry() if each["aggregate"]}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", AGGREGATES)
def test_aggregate(name, place, rng):
    call, oracle = AGGREGATES[name]
    frame, x, v = sample(rng)
    check_in(place, frame, call(X.tensor), over_rows(oracle, x))
    check_in(place, frame, call(V.tensor), over_rows(oracle, v))


@pytest.mark.parametrize("place", ["select", "group_by", "over"])
@pytest.mark.parametrize("name", AGGREGATES)
def test_filter_and_order(name, place, rng):
    """The filter leaves some groups with no rows, and those give null."""
    call, oracle = AGGREGATES[name]
    frame, _, v = sample(rng)
    kept = (ID % 3 != 1) & (ID > 6)
    value = call(V.filter(kept).sort_by(ID.filter(kept), descending=True).tensor)
    check_in(
        place, frame, value, over_rows(lambda rows: oracle(rows[::-1]), v, lambda id: id % 3 != 1 and id > 6)
    )


@pytest.mark.parametrize("place", ["select", "group_by"])
@pytest.mark.parametrize("name", SKIP_NULLS)
def test_null_rows_are_skipped(name, place, rng):
    call, oracle = AGGREGATES[name]
    frame, x, v = sample(rng, nulls={*GROUPS[0], 10})
    check_in(place, frame, call(X.tensor), over_rows(oracle, x))
    check_in(place, frame, call(V.tensor), over_rows(oracle, v))


@pytest.mark.parametrize("name", JOINING)
def test_a_null_row_cannot_be_joined(name, rng):
    call, oracle = AGGREGATES[name]
    frame, _, v = sample(rng, nulls={10})
    with pytest.raises(pl.exceptions.ComputeError, match=r"(?is)null.*filter"):
        frame.group_by("key").agg(call(V.tensor))
    check_in("group_by", frame, call(V.drop_nulls().tensor), over_rows(oracle, v))


@pytest.mark.parametrize("name", AGGREGATES)
def test_a_frame_of_no_rows(name, rng):
    value, frame = AGGREGATES[name][0](V.tensor).alias("result"), sample(rng)[0].clear()
    for place, (query, _) in PLACES.items():
        check(frame, lambda frame, query=query: query(frame, value), [None] if place == "select" else [])


@pytest.mark.parametrize("place", PLACES)
def test_aggregates_inside_a_chain(place, rng):
    frame, x, v = sample(rng)
    mean = X.tensor.mean_agg()
    check_in(place, frame, mean, over_rows(lambda rows: np.mean(rows, 0), x))
    spread = X.tensor.max_agg() - X.tensor.min_agg()
    check_in(place, frame, spread.tensor.sum("c"), over_rows(lambda rows: np.ptp(rows, 0).sum(1), x))
    squares = ((X.tensor - mean) ** 2).tensor.sum_agg(None)
    check_in(place, frame, squares, over_rows(lambda rows: np.var(rows, 0).sum() * len(rows), x))
    variance = (V.tensor - V.tensor.mean_agg("pos")).tensor.var_agg("pos")
    check_in(place, frame, variance, over_rows(lambda rows: np.concatenate(rows).var(0, ddof=1), v))
    check_in(place, frame, X.tensor.sum_agg() * pl.len(), over_rows(lambda rows: sum(rows) * len(rows), x))


@pytest.mark.parametrize("place", ["select", "with_columns", "over", "group_by"])
def test_twelve_aggregates_inside_one_another(place, rng):
    """Taking off a quarter of the mean, unlike all of it, lets every link show in the result."""
    frame, x, _ = sample(rng, nulls=[4])
    value = X.tensor + 0
    for _ in range(12):
        value = value - value.tensor.mean_agg() * 0.25
    value = value.alias("result")
    queries = {
        "select": lambda frame: frame.select(value),
        "with_columns": lambda frame: frame.with_columns(value),
        "over": lambda frame: frame.select(value.over("key")),
        "group_by": lambda frame: frame.group_by("key").agg(ID, value).explode("id", "result").sort("id"),
    }
    mean_of = over_rows(lambda rows: np.mean(rows, 0), x)
    means = [
        mean_of(GROUPS[id % 3] if place in ("over", "group_by") else range(COUNT)) for id in range(COUNT)
    ]
    taken = 1 - 0.75**12
    expected = [None if row is None else row - mean * taken for row, mean in zip(x, means, strict=True)]
    assert_rows(tensql.to_arrow(queries[place](frame))["result"], expected, 1e-9)


@pytest.mark.parametrize("place", PLACES)
def test_two_columns_in_one_aggregate(place, rng):
    frame, x, v = sample(rng)
    products = [a.sum(0) * b * id for id, (a, b) in enumerate(zip(x, v, strict=True))]
    value = (V.tensor * X.tensor.sum("pos") * ID).tensor.concat_agg("pos")
    check_in(place, frame, value, over_rows(np.concatenate, products))


def test_a_selector_aggregates_each_column(rng):
    frame, x, v = sample(rng)
    found = tensql.to_arrow(frame.group_by("key").agg(pl.col("x", "v").tensor.sum_agg("pos")).sort("key"))
    for name, rows in ("x", x), ("v", v):
        assert_rows(found[name], [sum(rows[id].sum(0) for id in ids) for ids in GROUPS])


def test_rows_against_their_group(rng):
    frame, x, _ = sample(rng)
    centred = (X.tensor - X.tensor.max_agg()).alias("result")
    check(frame, lambda frame: frame.select(centred), x - np.max(x, 0))
    by_key = [row - np.max(x[id % 3 :: 3], 0) for id, row in enumerate(x)]
    check(frame, lambda frame: frame.select(centred.over("key")), by_key)
    check(
        frame, lambda frame: frame.group_by("key").agg(ID, centred).explode("id", "result").sort("id"), by_key
    )
    check(frame, lambda frame: frame.with_columns(result=X.tensor.max_agg()), [np.max(x, 0)] * COUNT)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
@pytest.mark.parametrize("place", [*PLACES, "with_columns"])
def test_rows_wide_enough_to_go_by_reference(place, dtype, rng):
    """They are stored transposed, sliced and in two chunks, and have null rows and null elements."""
    stored = [None if id % 5 == 2 else random_array(rng, dtype, (8, 9)) for id in range(COUNT + 1)]
    column = fixed_column(stored, dtype, (8, 9), ["c", "pos"], permutation=[1, 0])
    values = column.storage.values
    holes = pa.array(values.to_numpy(), mask=np.arange(len(values)) % 150 == 0)
    storage = pa.FixedSizeListArray.from_arrays(holes, 72, mask=column.is_null())
    whole = pl.DataFrame(pa.table({"x": pa.ExtensionArray.from_storage(column.type, storage)}))
    frame = pl.concat([whole[1:9], whole[9:]], rechunk=False).with_row_index("id").with_columns(key=ID % 3)
    frame = frame.cast({"id": pl.Int64})
    filled = np.asarray(holes.fill_null(pa.scalar(np.dtype(dtype).type(101)))).reshape(-1, 8, 9)
    rows = [None if row is None else full.T for row, full in zip(stored, filled, strict=True)][1:]
    value, expected = X.tensor.fill_null(101).tensor.max_agg(), over_rows(lambda rows: np.max(rows, 0), rows)
    if place == "with_columns":
        check(
            frame, lambda frame: frame.with_columns(result=value).drop("x"), [expected(range(COUNT))] * COUNT
        )
    else:
        check_in(place, frame, value, expected)


def test_the_streaming_engine_aggregates_before_it_repeats(rng):
    x = random_array(rng, "float64", (3000, 16))
    frame = pl.DataFrame({"x": x})
    check(frame, lambda frame: frame.select(result=X.tensor - X.tensor.max_agg()), x - x.max(0))


def test_a_filter_after_an_aggregate_does_not_change_it(rng):
    frame, x, _ = sample(rng)
    total = X.tensor.sum_agg().alias("result")
    check(frame, lambda frame: frame.with_columns(total).filter(ID < 2), [sum(x)] * 2)
    check(frame, lambda frame: frame.with_columns(total).head(2), [sum(x)] * 2)


def test_names_and_labels_are_kept(rng):
    frame = sample(rng)[0].with_columns(V.tensor.label("c", ["u", "v", "w"]))
    found = frame.group_by("key").agg(mean=V.tensor.mean_agg("pos"), batch=V.tensor.collate())
    assert found.select(pl.col("mean", "batch").tensor.type()).row(0) == (
        "float64[c={u, v, w}]",
        "float64[batch=?, pos=?, c={u, v, w}]",
    )


def test_mistakes(rng):
    frame = sample(rng)[0].lazy()
    with pytest.raises(pl.exceptions.ComputeError, match="did you mean 'pos'"):
        frame.group_by("key").agg(V.tensor.mean_agg("pso")).collect_schema()
    with pytest.raises(pl.exceptions.ComputeError, match=r"mean_agg.*pos"):
        frame.group_by("key").agg(V.tensor.mean_agg()).collect()


@pytest.mark.parametrize(("groups", "size"), [(1500, 2), (1, 150_000)], ids=["many groups", "one huge group"])
def test_large_frames(groups, size, rng):
    x = random_array(rng, "int64", (size, groups, 8))
    frame = pl.DataFrame({"key": np.tile(np.arange(groups), size), "x": x.reshape(-1, 8)})
    check(frame, lambda frame: frame.group_by("key").agg(result=X.tensor.sum_agg()).sort("key"), x.sum(0))
    firsts = X.tensor.select(0, 0).tensor.stack_agg()
    check(frame, lambda frame: frame.group_by("key").agg(result=firsts).sort("key"), x[:, :, 0].T)
