"""Small seeded tables with nulls and duplicates, and the statements that load them."""

from dataclasses import dataclass

from .tree import BOOL, DIMS, FLOAT, INT, LIST, RAGGED, SORTABLE, TENSOR, TEXT

# `id` is unique and never null, and `m` has 32 bits.
SCHEMAS = {
    "a": {"k": INT, "n": INT, "s": TEXT, "f": FLOAT},
    "b": {"k": INT, "m": INT, "s": TEXT, "p": BOOL},
    "c": {"id": INT, "k": INT, "n": INT, "l": LIST},
    "t": {"k": INT, "x": TENSOR, "v": RAGGED},
    "u": {"id": INT, "s": TEXT, "x": TENSOR},
}
KINDS = {name: kind for schema in SCHEMAS.values() for name, kind in schema.items()}
VALUES = {
    INT: [-1, 0, 1, 1, 2, 2, 3, 5],
    FLOAT: [-1.5, 0.0, 0.5, 0.5, 1.0, 2.0, 2.25],
    TEXT: ["", "a", "a", "ab", "b", "B"],
    BOOL: [False, True],
    TENSOR: [(0, 0), (1, 2), (1, 2), (2, 1), (-1, 3)],
    RAGGED: [(), (1,), (2, 2), (3, 1, 2)],
    LIST: [(), (1,), (2, 2), (3, 1, 2), (1, None)],
}
LAYOUTS = ["registered", "inserted", "partitions", "view", "parquet", "store"]
PLAIN_LISTS = "l: {non_tensor: true}"


@dataclass(frozen=True)
class Settings:
    threads: int = 1
    fuse: bool = True
    layout: str = "partitions"
    # The rows in each batch, partition or file of a table.
    piece: int = 100
    # Plans and batches as if the tables were large.
    large: bool = False
    # So little memory that operators spill, and that joins are sorted as those past the limit are.
    tight: bool = False

    @classmethod
    def draw(cls, rng):
        fuse, large = rng.random() < 0.6, rng.random() < 0.4
        threads, layout, piece = rng.choice([1, 3]), rng.choice(LAYOUTS), rng.choice([2, 3, 100])
        return cls(threads, fuse, layout, piece, large, rng.random() < 0.3)

    @property
    def memory_limit(self):
        return "256KB" if self.tight else None


@dataclass(frozen=True)
class Data:
    names: tuple
    rows: tuple

    @classmethod
    def draw(cls, rng, schema):
        count = rng.choice([0, 1, 3, 4, *[5, 6, 7, 8] * 3])
        nulls = {name: rng.choice([0, 0.2, 0.2, 0.4]) for name in schema}
        rows = []
        for unique in rng.sample(range(8), count):
            row = [None if rng.random() < nulls[name] else rng.choice(VALUES[KINDS[name]]) for name in schema]
            row = rng.choice(rows) if rows and rng.random() < 0.2 else row
            rows.append(tuple(unique if name == "id" else v for name, v in zip(schema, row, strict=True)))
        return cls(tuple(schema), tuple(rows))

    def without(self, i):
        return Data(self.names[:i] + self.names[i + 1 :], tuple(row[:i] + row[i + 1 :] for row in self.rows))


def draw_tables(rng):
    return {name: Data.draw(rng, schema) for name, schema in SCHEMAS.items()}


def sql_type(name):
    return "INT" if name == "m" else SORTABLE.get(KINDS[name], "BIGINT[]")


def values(rows):
    def text(value):
        if isinstance(value, tuple):
            return f"[{', '.join(map(text, value))}]"
        return "NULL" if value is None else repr(value)

    return "VALUES " + ", ".join(f"({', '.join(map(text, row))})" for row in rows)


def typed(name):
    kind, value = KINDS[name], f"{name}::{sql_type(name)}"
    if kind == TENSOR:
        value = f"tensor_pad({value}, [2])"
    return f"tensor({value}, ['{DIMS[kind]}']) AS {name}" if kind in DIMS else f"{value} AS {name}"


def select(names, rows):
    source = values(rows or [[VALUES[KINDS[name]][1] for name in names]])
    return f"SELECT {', '.join(map(typed, names))} FROM ({source}) r({', '.join(names)})" + " LIMIT 0" * (
        not rows
    )


def declare(table, names, key=""):
    columns = (f"{name} {sql_type(name)}{key * (name == 'id')}" for name in names)
    return f"TABLE {table} ({', '.join(columns)})"


def load_ours(table, data, settings, folder):
    """The statements that make a table. The layout `registered` then passes it through Arrow."""
    names, rows, layout = data.names, data.rows, settings.layout
    pieces = [select(names, rows[i : i + settings.piece]) for i in range(0, len(rows) or 1, settings.piece)]
    if layout in ("parquet", "store") and rows:
        path = f"{folder}/{table}/"
        copies = [f"COPY ({piece}) TO '{path}{i}.parquet'" for i, piece in enumerate(pieces)]
        if layout == "parquet":
            return [*copies, f"CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{path}'"]
        config = PLAIN_LISTS if "l" in names else "{}"
        return [*copies, f"CREATE VIEW {table} AS SELECT * FROM read_tensors('{path}', '{config}')"]
    if layout == "inserted" and not any(KINDS[name] in DIMS for name in names):
        inserts = [f"INSERT INTO {table} {piece}" for piece in pieces if rows]
        return [f"CREATE {declare(table, names, ' PRIMARY KEY')}", *inserts]
    return [f"CREATE {'VIEW' if layout == 'view' else 'TABLE'} {table} AS {' UNION ALL '.join(pieces)}"]


def load_theirs(table, data):
    insert = f"; INSERT INTO {table} {values(data.rows)}" if data.rows else ""
    return f"CREATE OR REPLACE {declare(table, data.names)}{insert}"


def configure(settings):
    options = {} if settings.fuse else {"tensql.fuse": "false"}
    if settings.tight and settings.threads > 1:
        options["datafusion.optimizer.prefer_hash_join"] = "false"
    if settings.large:
        options |= {
            "datafusion.execution.batch_size": 2,
            "datafusion.optimizer.hash_join_single_partition_threshold": 0,
            "datafusion.optimizer.hash_join_single_partition_threshold_rows": 0,
        }
    return [f"SET {name} = {value}" for name, value in options.items()]
