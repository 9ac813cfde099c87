import functools

import pytest

from kubereduce_api.spec import Storage
from kubereduce_worker.storage import Store
from tests.worker.outputs.harness import ByHand


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    """An empty folder, on each kind of storage."""
    return str(tmp_path / "root") if request.param == "disk" else request.getfixturevalue("bucket").url


@pytest.fixture(scope="session")
def store():
    return Store(Storage())


@pytest.fixture
def new_job(tmp_path, root, store):
    """Makes jobs that share the output ROOT/out."""
    return functools.partial(ByHand, tmp_path, f"{root}/out", store=store)
