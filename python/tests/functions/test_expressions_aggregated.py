"""The arithmetic aggregates of seeded random expressions give what the NumPy model allows."""

from contextlib import suppress

import pytest
from model import lanes
from model.bounds import Unfit
from model.expressions import SIMPLE, Expressions
from model.queries import check_statements, random_tests, statements_for
from support import DTYPES

pytestmark = random_tests

# The rows that precede and follow the current one; None is unbounded.
FRAMES = {
    "running": (None, 0),
    "sliding": (2, 0),
    "centred": (3, 1),
    "ahead": (-1, 3),
    "remaining": (0, None),
}


class Aggregates:
    """An expression, dimensions to pool, and groups of rows that agree in the other sizes."""

    def __init__(self, rng, dtype, rows, shape=None):
        self.draw = draw = Expressions(rng, rows, 300 if shape is None else 5000)
        self.x = x = draw.grow(
            draw.start(dtype, shape), draw.choice([0, 0, 1, 2, 3]), [*SIMPLE, "sum", "softmax"]
        )
        self.axes = draw.some(range(x.rank)) if draw.coin(0.6) else []
        rest = [[size for axis, size in enumerate(shape) if axis not in self.axes] for shape in x.shapes]
        ways = draw.choice([1, 2, 3 if rows < 100 else 40])
        self.keys = [rest.index(rest[number]) * ways + draw.random.randrange(ways) for number in draw.order]
        self.kept = [draw.coin(0.7) for _ in draw.order]
        self.groups = [
            [pos for pos in range(rows) if self.keys[pos] == key] for key in sorted(set(self.keys))
        ]

    def calls(self, groups, tail=""):
        """SQL and the answer for each of the six. An extreme of no elements is an error, and is left out."""
        draw, found = self.draw, {}
        for name in lanes.AGGREGATES:
            filtered = draw.coin(0.3)
            members = [[draw.order[pos] for pos in each if self.kept[pos] or not filtered] for each in groups]
            dims = f", {draw.dims(self.x, self.axes)}" if self.axes else ""
            call = f"tensor_{name}_agg($0{dims}){' FILTER (WHERE kept)' * filtered}{tail} AS {name}_agg"
            with suppress(Unfit):
                found[call] = lanes.aggregate(name, self.x, self.axes, members)
        return found

    def check(self, session, calls, rest):
        size = self.draw.choice([3, 64, 8192]) if len(self.keys) < 100 else 500
        session.sql(f"SET datafusion.execution.batch_size = {size}")
        # Each arm of a union is a partition, so that partial results are merged however small the table is.
        arms = " UNION ALL ".join(f"SELECT * FROM $t WHERE pos % 3 = {arm}" for arm in range(3))
        select = f"SELECT {', '.join(calls)} FROM {self.draw.choice(['$t', f'({arms})'])} {rest}"
        statements = statements_for(self.draw, [self.x], select, self.draw.choice([0, 0.5]))
        check_statements(self.draw, session, statements, list(calls.values()), g=self.keys, kept=self.kept)


def drawn(make):
    """The first case in which most aggregates are defined."""
    return next(case for case in iter(make, None) if len(case.calls(case.groups)) > 3)


def check_groups(session, case):
    whole = len(case.groups) == 1 and case.draw.coin(0.8)
    case.check(session, case.calls(case.groups), "" if whole else "GROUP BY g ORDER BY g")


@pytest.mark.parametrize("dtype", DTYPES)
def test_groups(session, rng, seed, dtype):
    check_groups(session, drawn(lambda: Aggregates(rng, dtype, 23)))


@pytest.mark.parametrize(("rows", "shape"), [(4201, [3]), (11, [4099]), (13, [1031, 3])], ids=str)
def test_groups_across_tiles(session, rng, seed, rows, shape):
    for dtype in ("float32", rng.choice(DTYPES).item()):
        check_groups(session, drawn(lambda own=dtype: Aggregates(rng, own, rows, shape)))


@pytest.mark.parametrize("frame", FRAMES)
def test_windows(session, rng, seed, frame):
    def bound(count, side, other):
        return f"UNBOUNDED {side}" if count is None else f"{abs(count)} {side if count >= 0 else other}"

    before, after = FRAMES[frame]
    ends = f"{bound(before, 'PRECEDING', 'FOLLOWING')} AND {bound(after, 'FOLLOWING', 'PRECEDING')}"
    for dtype in ("float32", rng.choice(DTYPES).item()):
        case = drawn(lambda own=dtype: Aggregates(rng, own, 17))
        frames = {
            pos: group[
                0 if before is None else max(at - before, 0) : None if after is None else at + after + 1
            ]
            for group in case.groups
            for at, pos in enumerate(group)
        }
        over = f" OVER (PARTITION BY g ORDER BY pos ROWS BETWEEN {ends})"
        case.check(session, case.calls([frames[pos] for pos in sorted(frames)], over), "ORDER BY pos")
