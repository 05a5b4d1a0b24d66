"""Batches and frames in the workers of torch's DataLoader."""

import gc
import signal

import numpy as np
import pyarrow as pa
import pytest
import torch
from support import assert_same, collated, refused, variable_column, write
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

ROWS = [np.full(1 + number % 7, number) for number in range(101)]
EVERY = list(range(len(ROWS)))


@pytest.fixture(autouse=True)
def deadline():
    """Turns a hang into a failure."""
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the loader hangs"))
    signal.alarm(120)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def frame(session, tmp_path):
    table = pa.table({"id": EVERY, "x": variable_column(ROWS, "int64", [None])})
    session.register("t", write(table, tmp_path / "t.arrow", rows=13))
    return session.table("t")


def with_worker(batch):
    return batch | {"worker": get_worker_info().id}


def loader_of(dataset, workers=2, start="fork", **options):
    return DataLoader(
        dataset,
        batch_size=None,
        num_workers=workers,
        multiprocessing_context=start,
        collate_fn=with_worker,
        **options,
    )


def epoch(loader):
    """The ids of one pass, once every worker is found to have given intact rows."""
    found, workers = [], set()
    for batch in loader:
        assert_same(batch["x"].numpy(), collated([ROWS[number] for number in batch["id"]]))
        found += batch["id"].tolist()
        workers.add(batch["worker"])
    assert len(workers) == loader.num_workers
    return found


@pytest.mark.parametrize(
    ("start", "persistent"), [("fork", False), ("fork", True), ("spawn", True), ("forkserver", True)]
)
def test_each_epoch_has_every_row_in_a_new_order(frame, start, persistent):
    batches = frame.batches(8, "torch", shuffle=True, bucket_by="x")
    loader = loader_of(batches, start=start, persistent_workers=persistent)
    first, second = epoch(loader), epoch(loader)
    assert sorted(first) == sorted(second) == EVERY
    assert first != second


@pytest.mark.parametrize("persistent", [False, True])
def test_a_seed_gives_every_pass_the_same_order(frame, persistent):
    loader = loader_of(frame.batches(8, "torch", shuffle=True, seed=4), persistent_workers=persistent)
    first = epoch(loader)
    assert first == epoch(loader) == torch.cat([batch["id"] for batch in loader.dataset]).tolist()
    assert sorted(first) == EVERY


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("FROM t", EVERY),
        ("SELECT * FROM t WHERE id % 4 = 1", EVERY[1::4]),
        ("SELECT id, tensor_sum_agg(x) AS x FROM t GROUP BY id", EVERY),
    ],
)
@pytest.mark.parametrize("order", [{}, {"shuffle": True}, {"shuffle": True, "seed": 7}], ids=str)
def test_workers_share_out_the_rows_of_their_rank(session, frame, query, expected, order):
    shards = [session.sql(query).batches(4, "torch", shard=(rank, 2), **order) for rank in range(2)]
    first, second = epoch(loader_of(shards[0], workers=2)), epoch(loader_of(shards[1], workers=3))
    assert sorted(first + second) == expected
    assert abs(len(first) - len(second)) <= 1


def test_without_workers(frame):
    loader = DataLoader(frame.batches(8, "torch"), batch_size=None)
    for _ in range(2):
        assert torch.cat([batch["id"] for batch in loader]).tolist() == EVERY


def test_the_parent_has_a_pass_half_read(frame):
    batches = frame.batches(2, "torch")
    assert next(batches)["id"].tolist() == [0, 1]
    assert epoch(loader_of(batches)) == EVERY
    assert torch.cat([batch["id"] for batch in batches]).tolist() == EVERY
    assert next(batches)["id"].tolist() == [2, 3]


def test_persistent_workers_start_again_after_an_epoch_is_abandoned(frame):
    loader = loader_of(frame.batches(2, "torch"), persistent_workers=True)
    next(iter(loader))
    assert epoch(loader) == EVERY


def test_a_dataset_may_shard_by_worker_itself(frame):
    class Sharded(IterableDataset):
        def __iter__(self):
            worker = get_worker_info()
            yield from frame.batches(8, "torch", shard=(worker.id, worker.num_workers))

    assert sorted(epoch(loader_of(Sharded()))) == EVERY


def test_a_frame_is_a_map_style_dataset(session, frame):
    totals = session.sql("SELECT id, tensor_sum(x) AS total FROM t").with_format("torch")
    batches = list(DataLoader(totals, 16, shuffle=True, num_workers=2, multiprocessing_context="fork"))
    found = {name: torch.cat([batch[name] for batch in batches]).tolist() for name in ("id", "total")}
    assert sorted(found["id"]) == EVERY
    assert found["total"] == [ROWS[number].sum() for number in found["id"]]


def assert_fails(batches, *causes):
    running = iter(loader_of(batches))
    with refused(*causes):
        list(running)
    # The error's cycle must go before the iterator does, or torch waits five seconds for each worker.
    gc.collect()


def test_an_error_reaches_the_parent(session, frame):
    assert_fails(session.sql("SELECT nullif(id, 50) AS x FROM t").batches(8, "torch"), "column 'x'", "null")


def test_a_device_is_refused_in_a_worker(frame):
    assert_fails(frame.batches(8, "torch", device="meta"), "device", "worker")
