"""Each sample comes once in an epoch, however it is shared out, and wherever it is broken off."""

import itertools
import json
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
import tensql
from support import assert_mentions, refused, variable_column, write
from torch.utils.data import DataLoader, get_worker_info

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

LENGTHS = 1 + np.arange(200) * 37 % 13
ROWS = [np.full(length, number) for number, length in enumerate(LENGTHS)]
TABLE = pa.table({"id": range(len(ROWS)), "x": variable_column(ROWS, "int64", [None], ["pos"])})
MAX_TOKENS = 30

ORDERS = {
    "in order": {},
    "shuffled": {"shuffle": True, "seed": 11},
    "blocks": {"shuffle": "blocks", "window": 2000, "seed": 12},
}
CUTS = {
    "plain": {},
    "buckets": {"bucket_by": "x"},
    "tokens": {"bucket_by": "x", "max_tokens": MAX_TOKENS},
}
ENDS = {"even": {}, "drop_last": {"drop_last": True}, "uneven": {"even": False}}


def listed(batches):
    """Each batch's ids, once its tensors are found to be those rows'."""
    found = []
    for batch in batches:
        found.append(batch["id"].tolist())
        assert batch["x"].sum(1).tolist() == [ROWS[number].sum() for number in found[-1]]
    return found


def through_json(batches):
    text = json.dumps(batches.state_dict())
    assert len(text) < 1000
    return json.loads(text)


def in_workers(batches, workers, **options):
    context = {"multiprocessing_context": "fork", "timeout": 60} if workers else {}
    return DataLoader(batches, batch_size=None, num_workers=workers, **context, **options)


@dataclass
class Job:
    frame: tensql.Frame
    size: int
    epoch: int
    options: dict

    def rank(self, rank, world, state=None):
        batches = self.frame.batches(self.size, shard=(rank, world), **self.options)
        if state is None:
            batches.set_epoch(self.epoch)
        else:
            batches.load_state_dict(state)
        return batches

    def run(self, world, left, state=None):
        """Every rank's batches, checked against the ids that are left. `None` if all ranks rightly refuse."""
        ranks = []
        for rank in range(world):
            try:
                ranks.append(listed(self.rank(rank, world, state)))
            except tensql.Error as error:
                assert_mentions(str(error), ["drop_last=True", "even=False"])
        if len(ranks) < world:
            assert not ranks, "some ranks would wait for the others"
            assert self.cannot_be_even(world, left, state), f"{len(left)} samples do for {world} ranks"
            return None
        self.check(ranks, left, state is None)
        return ranks

    def cannot_be_even(self, world, left, state):
        """Whether the fewest batches that will do for each rank are more than there are samples."""
        if not self.options.get("even", True) or self.options.get("drop_last"):
            return False
        least = math.ceil(len(left) / self.size)
        if "bucket_by" in self.options:
            least = len(listed(self.rank(0, 1, state)))
        return math.ceil(least / world) * world > len(left)

    def check(self, ranks, left, is_whole):
        batches, world = list(itertools.chain(*ranks)), len(ranks)
        found = sorted(itertools.chain(*batches))
        assert all(1 <= len(batch) <= self.size for batch in batches)
        if "max_tokens" in self.options:
            assert all(len(batch) * LENGTHS[batch].max() <= MAX_TOKENS for batch in batches)
        assert np.ptp([len(own) for own in ranks]) <= (0 if self.options.get("even", True) else 1)
        if not self.options.get("drop_last"):
            assert found == sorted(left)
            if "bucket_by" not in self.options:
                assert max(map(len, ranks)) == math.ceil(len(left) / self.size / world)
            return
        assert len(set(found)) == len(found) and set(found) <= left
        assert len(left) - len(found) < self.size * (world + (not is_whole))
        if "max_tokens" not in self.options:
            assert all(len(batch) == self.size for batch in batches)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder, session = tmp_path_factory.mktemp("resuming"), tensql.Session(threads=2)
    for start, stop in itertools.pairwise([0, 3, 50, 51, len(ROWS)]):
        write(TABLE[start:stop], folder / f"{start:03}.parquet", rows=11)
    session.register("files", folder)
    session.register("memory", pa.Table.from_batches(TABLE.to_batches(max_chunksize=17)))
    return session


def drawn_job(tables, rng, options):
    """A job, and the ids of its rows."""
    count = int(rng.integers(rng.choice([12, 40, 90]) + 1))
    tables.register("cut", pa.Table.from_batches(TABLE[:count].to_batches(max_chunksize=7), TABLE.schema))
    query = rng.choice(
        [
            "FROM cut",
            "SELECT id, x * 1 AS x FROM cut",
            f"SELECT * FROM files WHERE id < {count}",
            f"SELECT * FROM memory WHERE id < {count}",
            f"FROM files LIMIT {count}",
            "SELECT a.id, b.x FROM cut a JOIN files b ON a.id = b.id",
        ]
    )
    job = Job(tables.sql(str(query)), int(rng.choice([1, 2, 3, 4, 7, 16])), int(rng.integers(3)), options)
    print(f"{query}: {count} rows, size {job.size}, epoch {job.epoch}")
    return job, set(range(count))


def drawn_world(rng):
    return int(rng.choice([1, 2, 3, 5]))


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("order", ORDERS)
def test_an_epoch_that_is_broken_off_twice(tables, rng, order, cut, end):
    for _ in range(3):
        job, left = drawn_job(tables, rng, ORDERS[order] | CUTS[cut] | ENDS[end])
        world, state = drawn_world(rng), None
        for _ in range(3):
            ranks = job.run(world, left, state)
            if ranks is None:
                break
            # Any rank's state does for all, as long as each has had as many batches.
            saver, loader, steps = rng.integers([world, world, min(map(len, ranks)) + 1]).tolist()
            print(f"  rank {saver} of {world} saves after {steps} batches")
            batches = job.rank(saver, world, state)
            assert state or len(batches) == len(ranks[saver])
            assert listed(itertools.islice(batches, steps)) == ranks[saver][:steps]
            state = through_json(batches)
            assert listed(job.rank(loader, world, state)) == ranks[loader][steps:]
            left -= {number for own in ranks for batch in own[:steps] for number in batch}
            world = drawn_world(rng)


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("order", ORDERS)
def test_workers_go_on_from_a_state(tables, rng, order, cut):
    end = ENDS[rng.choice(list(ENDS))]
    query = rng.choice(["FROM files", "SELECT * FROM memory WHERE id % 5 > 0"])
    job = Job(tables.sql(str(query)), int(rng.integers(2, 9)), 1, ORDERS[order] | CUTS[cut] | end)
    world = drawn_world(rng)
    rank, batches = world - 1, job.rank(world - 1, world)
    whole = listed(batches)
    steps = int(rng.integers(1, len(whole)))
    listed(itertools.islice(batches, steps))
    loader = in_workers(job.rank(rank, world, through_json(batches)), int(rng.integers(1, 4)))
    assert listed(loader) == whole[steps:]
    assert listed(loader) == whole


def test_each_worker_goes_on_from_its_own_state(tables):
    """This is how torchdata's StatefulDataLoader saves and loads."""
    job = Job(tables.table("files"), 9, 0, ORDERS["shuffled"])
    whole = listed(job.rank(1, 2))

    def with_state(batch):
        return batch | {"state": through_json(get_worker_info().dataset)}

    states = [batch["state"] for batch in in_workers(job.rank(1, 2), 2, collate_fn=with_state)]

    def load(worker):
        get_worker_info().dataset.load_state_dict(states[2 + worker])

    assert listed(in_workers(job.rank(1, 2), 2, worker_init_fn=load)) == whole[4:]
    with refused("one of 2 workers"):
        listed(job.rank(1, 2, states[2]))


def test_the_parent_of_workers_has_no_state(tables):
    batches = tables.table("files").batches(50)
    listed(in_workers(batches, 1))
    with refused("workers", "StatefulDataLoader"):
        batches.state_dict()


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"bucket_by": "x"}], ids=str)
@pytest.mark.parametrize(("count", "world", "size", "steps"), [(9, 2, 4, 2), (9, 2, 16, 1), (13, 4, 3, 2)])
def test_the_last_batches_shrink(tables, options, count, world, size, steps):
    frame = tables.sql(f"FROM memory LIMIT {count}")
    ranks = [listed(frame.batches(size, shard=(rank, world), **options)) for rank in range(world)]
    assert [len(own) for own in ranks] == [steps] * world
    assert sorted(number for own in ranks for batch in own for number in batch) == list(range(count))


@pytest.mark.parametrize(("count", "size"), [(2, 4), (7, 1)])
def test_too_few_samples_fail_on_every_rank(tables, count, size):
    for rank, use in itertools.product(range(3), [len, next]):
        with refused("drop_last=True", "even=False"):
            use(tables.sql(f"FROM memory LIMIT {count}").batches(size, shard=(rank, 3)))


def state_after(batches, steps):
    listed(itertools.islice(batches, steps))
    return through_json(batches)


@pytest.mark.parametrize("shard", [None, (1, 3)])
@pytest.mark.parametrize("options", [{"shuffle": True}, {"shuffle": "blocks", "window": 2000}], ids=str)
def test_a_state_keeps_a_seed_that_was_drawn(tables, options, shard):
    first, second = (tables.table("files").batches(7, shard=shard, **options) for _ in range(2))
    running = iter(first)
    listed(itertools.islice(running, 3))
    second.load_state_dict(through_json(first))
    assert listed(second) == listed(running)


@pytest.mark.parametrize("options", ORDERS.values(), ids=list(ORDERS))
def test_another_size_goes_on_with_the_same_samples(tables, options):
    frame = tables.table("files")
    whole = list(itertools.chain(*listed(frame.batches(7, **options))))
    batches = frame.batches(10, **options)
    batches.load_state_dict(state_after(frame.batches(7, **options), 3))
    assert listed(batches) == [whole[start : start + 10] for start in range(21, len(whole), 10)]


def test_a_state_serves_one_pass_of_its_epoch(tables):
    job = Job(tables.table("files"), 16, 3, ORDERS["shuffled"])
    whole, state = listed(job.rank(0, 1)), state_after(job.rank(0, 1), 5)
    batches = job.rank(0, 1, state)
    assert (batches.epoch, len(batches), through_json(batches)) == (3, len(whole), state)
    batches.set_epoch(3)
    assert listed(pickle.loads(pickle.dumps(batches))) == whole[5:]
    assert listed(batches) == whole[5:]
    assert listed(batches) == whole

    batches.load_state_dict(state)
    batches.set_epoch(4)
    job.epoch = 4
    assert listed(batches) == listed(job.rank(0, 1)) != whole


def test_a_look_in_the_middle_of_a_loop_does_not_move_its_state(tables):
    batches, resumed = (tables.table("files").batches(16) for _ in range(2))
    running = iter(batches)
    listed(itertools.islice(running, 3))
    next(batches)
    next(running)
    resumed.load_state_dict(through_json(batches))
    assert next(resumed)["id"].tolist() == list(range(64, 80))


def test_a_state_at_the_end_of_a_pass_leaves_nothing(tables):
    batches = tables.table("files").batches(16)
    whole = listed(batches)
    batches.load_state_dict(through_json(batches))
    assert (listed(batches), listed(batches)) == ([], whole)


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "seed": 0}], ids=str)
def test_what_came_before_is_not_computed_again(session, options):
    query, ids = "SELECT id, x, tensor_max(x) AS top FROM t", np.arange(40)
    session.register("t", TABLE[:40])
    batches = session.sql(query).batches(4, **options)
    whole, state = listed(batches), state_after(batches, 3)
    # The largest of no elements is an error.
    emptied = [ROWS[number][: 0 if number in itertools.chain(*whole[:3]) else None] for number in ids]
    session.register("t", pa.table({"id": ids, "x": variable_column(emptied, "int64", [None], ["pos"])}))
    batches = session.sql(query).batches(4, **options)
    with refused("tensor_max"):
        listed(batches)
    batches.load_state_dict(state)
    assert listed(batches) == whole[3:]


@pytest.mark.parametrize(
    ("query", "then", "now", "words"),
    [
        ("FROM files LIMIT 150", {"shuffle": True, "seed": 1}, {}, ["200 samples", "150"]),
        ("FROM files LIMIT 150", {}, {}, ["200 samples", "150"]),
        ("FROM files", {"shuffle": True, "seed": 1}, {"shuffle": False}, ["shuffle=True", "shuffle=False"]),
        ("FROM files", {}, {"shuffle": "blocks"}, ["shuffle=False", "blocks"]),
        ("FROM files", {}, {"bucket_by": "x"}, ["bucket_by"]),
        ("FROM files", {}, {"sequence": 2}, ["sequence=2"]),
        ("FROM files", {"shuffle": True, "shard": (0, 2)}, {"shard": (1, 2)}, ["its own state", "seed"]),
        ("FROM files", {"shuffle": True, "shard": (0, 2)}, {"shard": (0, 3)}, ["its own state", "seed"]),
        ("SELECT * FROM files WHERE random() < 2", {}, {}, ["random()"]),
    ],
)
def test_a_state_of_other_batches_is_refused(tables, query, then, now, words):
    state = state_after(tables.table("files").batches(8, **then), 2)
    batches = tables.sql(query).batches(8, **then | now)
    with refused(*words):
        batches.load_state_dict(state)
        next(batches)


@pytest.mark.parametrize("state", [None, 3, "text", [1], {}, {"epoch": 1}, {"epoch": object()}])
def test_what_is_no_state_is_refused(tables, state):
    batches = tables.table("files").batches(8)
    with refused("no state"):
        batches.load_state_dict(state)
    assert next(batches)["id"].tolist() == list(range(8))


@pytest.mark.parametrize(
    "change",
    [
        {"steps": -1},
        {"steps": 2**64 - 1},
        {"steps": 1000},
        {"epoch": "1"},
        {"left": [[5, 2]]},
        {"left": [[0, 201]]},
        {"left": [[0, 9], [4, 20]]},
        {"rules": {"size": 0, "ranks": 1, "drop_last": False, "even": True}},
        {"rules": {"size": 8, "ranks": 0, "drop_last": False, "even": True}},
        {"rules": {"size": 8, "ranks": 2**60, "drop_last": False, "even": True}},
        {"worker": {"index": 0, "count": 0}},
    ],
    ids=str,
)
def test_a_damaged_state_is_refused(tables, change):
    batches = tables.table("files").batches(8, shuffle=True, seed=0)
    state = state_after(batches, 2)
    assert set(change) <= set(state)
    with refused("state"):
        batches.load_state_dict(state | change)
        listed(batches)


def test_a_state_of_another_seed_is_refused(session):
    frame = session.sql("SELECT value FROM range(20)")
    batches = frame.batches(4, shuffle=True, seed=1)
    batches.load_state_dict(frame.batches(4, shuffle=True, seed=2).state_dict())
    with refused("seed 2"):
        list(batches)
