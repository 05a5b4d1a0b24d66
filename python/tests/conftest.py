import os
import secrets
import zlib

import numpy as np
import pytest
import tensql

pytest.register_assert_rewrite("cases", "support")

from servers import forget_outside_settings, s3_server  # noqa: E402  It imports support.

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")
# The tests' shells leave the user's history alone.
os.environ["TENSQL_HISTORY"] = ""


@pytest.fixture(scope="session", autouse=True)
def cluster_key(tmp_path_factory):
    """The tests' clusters leave the user's key alone."""
    key = tmp_path_factory.mktemp("key") / "cluster.key"
    key.write_text(secrets.token_hex(32))
    os.environ["TENSQL_CLUSTER_KEY"] = str(key)


@pytest.fixture
def session():
    return tensql.Session(threads=3)


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so that a test draws the same numbers alone as in the whole suite."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def no_outside_settings(monkeypatch):
    forget_outside_settings(monkeypatch)


@pytest.fixture(scope="module")
def s3_bucket(bucket, tmp_path_factory):
    """Serves the folder that a module has as its `bucket`."""
    with s3_server(tmp_path_factory.mktemp("minio")) as s3_bucket:
        s3_bucket.put_folder(bucket)
        yield s3_bucket


@pytest.fixture
def s3(no_outside_settings, s3_bucket, monkeypatch):
    s3_bucket.sign_in(monkeypatch)
    return s3_bucket.url


@pytest.fixture(params=["http", "s3"])
def url(request):
    """The module's own `http`, and then S3."""
    return request.getfixturevalue(request.param)
