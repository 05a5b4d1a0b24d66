"""Whatever stands above a LIMIT or an OFFSET sees just the rows that it picks."""

import itertools

import numpy as np
import pytest
import tensql

IDS = np.random.default_rng(0).permutation(60).tolist()

# What stands below the limit, with the rows that it gives.
SOURCES = {
    "t": IDS,
    "t WHERE id % 2 = 0": [id for id in IDS if id % 2 == 0],
    "t ORDER BY id": sorted(IDS),
    "t ORDER BY id DESC": sorted(IDS, reverse=True),
}
LIMITS = {
    "LIMIT 5": slice(5),
    "LIMIT 3 OFFSET 10": slice(10, 13),
    "LIMIT 5 OFFSET 2": slice(2, 7),
    "OFFSET 27": slice(27, None),
}
QUERIES = {
    "SELECT id FROM {} ORDER BY id": sorted,
    "SELECT id FROM {} ORDER BY id DESC": lambda ids: sorted(ids)[::-1],
    "SELECT id FROM {} ORDER BY id, g": sorted,
    "SELECT id FROM {} ORDER BY id LIMIT 2": lambda ids: sorted(ids)[:2],
    "SELECT id FROM {} ORDER BY id DESC LIMIT 2 OFFSET 1": lambda ids: sorted(ids)[::-1][1:3],
    "SELECT unnest(array_agg(id ORDER BY id DESC)) AS id FROM {}": lambda ids: sorted(ids)[::-1],
    "SELECT sum(id) OVER (ORDER BY id) AS id FROM {} ORDER BY 1": lambda ids: list(np.cumsum(sorted(ids))),
    "SELECT id FROM {} UNION ALL SELECT 99 ORDER BY id": lambda ids: [*sorted(ids), 99],
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("query", QUERIES)
def test_above_a_limit(query, threads):
    session = tensql.Session(threads=threads)
    session.register("t", {"id": IDS, "g": [id % 7 for id in IDS]})
    for (source, ids), (limit, picked) in itertools.product(SOURCES.items(), LIMITS.items()):
        text = query.format(f"(SELECT id, g FROM {source} {limit})")
        assert session.sql(text).to_arrow()["id"].to_pylist() == QUERIES[query](ids[picked]), text
