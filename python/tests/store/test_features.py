"""What `datasets` knows of a store, after `COPY … STORED AS DATASETS`."""

import datasets
import pytest
from datasets import ClassLabel, Image, List, Value

FEATURES = datasets.Features(
    id=Value("int64"),
    label=ClassLabel(names=["cat", "dog"]),
    tags=List(ClassLabel(names=["O", "B"])),
    image=Image(decode=False),
)


@pytest.fixture
def source(tmp_path):
    info = datasets.DatasetInfo(license="cc-by-4.0", citation="@misc{x}", features=FEATURES)
    image = {"bytes": b"png", "path": "a.png"}
    columns = {"id": [1, 2], "label": [0, 1], "tags": [[0], [1, 0]], "image": [image, image]}
    dataset = datasets.Dataset.from_dict(columns, FEATURES, info, split="test")
    dataset.save_to_disk(tmp_path / "source")
    return dataset


def copied(session, tmp_path, query):
    session.sql(f"COPY ({query}) TO '{tmp_path}/copy' STORED AS DATASETS")
    return datasets.load_from_disk(tmp_path / "copy")


@pytest.mark.parametrize(
    "query",
    [
        "FROM t",
        "FROM (SELECT * FROM t WHERE id > 0 ORDER BY id LIMIT 5)",
        "SELECT t.* FROM t JOIN (VALUES (1), (2)) v(k) ON k = id ORDER BY id",
        "SELECT * FROM t WHERE id = 1 UNION ALL SELECT * FROM t WHERE id = 2 ORDER BY id",
    ],
)
def test_columns_that_pass_through_keep_their_features(session, tmp_path, source, query):
    session.register("t", tmp_path / "source")
    copy = copied(session, tmp_path, query)
    assert copy.features == FEATURES
    assert copy.to_list() == source.to_list()
    assert (copy.info.license, copy.info.citation, str(copy.split)) == ("cc-by-4.0", "@misc{x}", "test")


@pytest.mark.parametrize("kind", ["memory", "parquet"])
def test_a_feature_follows_its_column_and_not_its_name(session, tmp_path, source, kind):
    source.to_parquet(tmp_path / "t.parquet")
    session.register("t", source if kind == "memory" else tmp_path / "t.parquet")
    copy = copied(session, tmp_path, "SELECT label AS animal, label + 1 AS label, tags * 2 AS tags FROM t")
    assert copy.features == {
        "animal": FEATURES["label"],
        "label": Value("int64"),
        "tags": List(Value("int64")),
    }
