import pytest

from tests.support.faults import Scene


@pytest.fixture
def scene(cluster, namespace):
    with Scene(namespace, cluster.host) as scene:
        yield scene
