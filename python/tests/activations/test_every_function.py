"""A sparse tensor gives what its dense form gives, and bfloat16 what its float32 values give."""

import re
import zlib

import numpy as np
import pyarrow as pa
import pytest
import tensql
from encoded import assert_alike, mostly_zeros, rows_of, sparse_column, table_of, type_of
from every_function import AGGREGATES, CHAINS, ENDS, LINKS, SCALARS, WITHOUT_TENSORS
from support import fixed_column, stored

ROWS = 14
# How many tables must answer each query. With 8, every query meets them all, which takes minutes.
ANSWERS = 2
NAMES = ["pos", "head", "d"]
# Row 2 is all zeros and row 3 has none.
DENSITIES = [0.35, 0.1, 0, 1, *[0.35] * (ROWS - 4)]


class Drawn:
    """The same values as the tables `dense` and `sparse`, and for float32 `brain` and `sparse_brain` too."""

    def __init__(self, seed, dtype, lengths, specials=False, nulls=True, order=None):
        rng, self.session = np.random.default_rng(seed), tensql.Session(threads=1)
        self.name = f"{dtype} with pos in {lengths}{', NaN' * specials}{', permuted' * bool(order)}"
        self.order, self.encodings = order, ["sparse"]
        pos, lengths = (lengths[0] if len(lengths) == 1 else None), rng.permutation(np.resize(lengths, ROWS))

        def rows(sizes, null):
            shapes = [[length if size is None else size for size in sizes] for length in lengths]
            drawn = [mostly_zeros(rng, dtype, *own, specials) for own in zip(shapes, DENSITIES, strict=True)]
            return [None if nulls and number in null else row for number, row in enumerate(drawn)]

        columns = {
            "x": (rows([None, 2, 6], {0, 9}), dtype, [pos, 2, 6], NAMES),
            "y": (rows([None, 2, 6], {5, 9}), dtype, [pos, 2, 6], NAMES),
            "v": (rows([6], {7}), dtype, [6], ["d"]),
            "i": ([rng.integers(0, 6, length) for length in lengths], "int64", [pos], ["pos"]),
        }
        weights = [mostly_zeros(rng, dtype, (6, 9), 0.9) for _ in range(ROWS)]
        plain = {
            "id": np.arange(ROWS),
            "dense": stored(rng, rows([None, 2, 6], {11}), dtype, [pos, 2, 6], NAMES),
            "w": fixed_column(weights, dtype, [6, 9], ["d", "out"]),
        }
        dense = pa.table(plain | {name: stored(rng, *column) for name, column in columns.items()})
        self.session.register("dense", dense)
        sparse = table_of(*(sparse_column(name, *column) for name, column in columns.items()), **plain)
        self.session.register("sparse", sparse)
        if dtype == "float32":
            self.encodings += ["brain", "sparse_brain"]
            self.session.register("brain", dense, {name: {"dtype": "bfloat16"} for name in "xyv"})
            halved = (sparse_column(name, *column, bfloat16=name != "i") for name, column in columns.items())
            self.session.register("sparse_brain", table_of(*halved, **plain))

    def outcome(self, query, encoding):
        """The first column in the order of the second, or the error."""
        permuted = f"tensor_permute(x, {self.order})" if self.order else "x"
        query = re.sub(r"\bX\b", permuted, query).replace("FROM t", f"FROM {encoding} AS t")
        try:
            table = self.session.sql(query).to_arrow()
        except tensql.Error as error:
            assert not re.search("panic|[Ii]nternal", str(error)), query
            return error
        rows = rows_of(table)
        return without_encoding([rows[row] for row in np.argsort(table[1].to_numpy())])


def without_encoding(value):
    """Some functions give a type as text."""
    if isinstance(value, dict):
        return {name: without_encoding(own) for name, own in value.items()}
    if isinstance(value, list):
        return [without_encoding(own) for own in value]
    return value.replace("sparse ", "").replace("bfloat16", "float32") if isinstance(value, str) else value


@pytest.fixture(scope="module")
def tables():
    return [
        Drawn(1, "float32", [0, 1, 3, 4], specials=True),
        Drawn(2, "float32", [3], nulls=False),
        Drawn(3, "float32", [1, 2, 4], specials=True, order=["d", "pos", "head"]),
        Drawn(4, "float64", [3], specials=True, order=["head", "d", "pos"]),
        Drawn(5, "float16", [1, 3]),
        Drawn(6, "int32", [0, 2, 3]),
        Drawn(7, "uint8", [3]),
        Drawn(8, "bool", [1, 2, 3]),
    ]


def assert_encodings_agree(tables, query):
    """Tries the first table and then others, in an order of the query's own, until enough have answered."""
    answered, others = [], np.random.default_rng(zlib.crc32(query.encode())).permutation(tables[1:])
    for table in [tables[0], *others]:
        expected = table.outcome(query, "dense")
        for encoding in table.encodings:
            found, note = table.outcome(query, encoding), f"{query} for {encoding} {table.name}"
            if isinstance(expected, tensql.Error):
                assert isinstance(found, tensql.Error), f"{note} is not refused with: {expected}"
            else:
                assert not isinstance(found, tensql.Error), f"{note}: {found}"
                assert_alike(found, expected, 1e-5, note)
        answered += [] if isinstance(expected, tensql.Error) else [table]
        if len(answered) == ANSWERS:
            break
    assert answered, f"it is refused for every table, lastly with: {expected}"


def test_every_function_has_a_case():
    registry = {function["name"] for function in tensql._native.registry()}
    assert registry - WITHOUT_TENSORS == {call.partition("(")[0] for call in SCALARS + AGGREGATES}


def test_the_tables_differ_in_their_encoding(tables):
    types = {name: type_of(tables[0].session, "x", name) for name in ["dense", *tables[0].encodings]}
    assert types == {
        "dense": "float32[pos=?, head=2, d=6]",
        "sparse": "sparse float32[pos=?, head=2, d=6]",
        "brain": "bfloat16[pos=?, head=2, d=6]",
        "sparse_brain": "sparse bfloat16[pos=?, head=2, d=6]",
    }


@pytest.mark.parametrize("call", SCALARS + CHAINS)
def test_scalar(tables, call):
    assert_encodings_agree(tables, f"SELECT {call}, id FROM t")


@pytest.mark.parametrize("seed", range(40))
def test_a_random_chain(tables, seed):
    rng, call = np.random.default_rng(seed), "X"
    for link in [*rng.choice(LINKS, rng.integers(2, 6)), rng.choice(ENDS)]:
        call = re.sub(r"\b_\b", call, link)
    assert_encodings_agree(tables, f"SELECT {call}, id FROM t")


@pytest.mark.parametrize("call", AGGREGATES)
def test_aggregate(tables, call):
    assert_encodings_agree(tables, f"SELECT {call}, 0 FROM t")
    assert_encodings_agree(tables, f"SELECT {call}, id % 5 FROM t GROUP BY id % 5")
