from pathlib import Path

import pytest

from tests.support.cluster import Cluster


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.cluster)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    fixtures = getattr(item, "funcargs", {})
    if report.failed and call.when == "call":
        if "namespace" in fixtures:
            report.sections.append(("namespace", fixtures["namespace"].dump()))
        if "cluster" in fixtures:
            report.sections.append(("operator", fixtures["cluster"].release.logs()))
    return report


@pytest.fixture(scope="session")
def cluster():
    with Cluster.connect() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def release(cluster):
    return cluster.release


@pytest.fixture
def namespace(cluster, monkeypatch):
    """A fresh namespace and bucket, with the AWS_* variables pointing at its store."""
    for name, value in cluster.store.env.items():
        monkeypatch.setenv(name, value)
    with cluster.new_namespace() as namespace:
        yield namespace
