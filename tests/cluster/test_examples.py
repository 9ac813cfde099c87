"""Every example on the cluster, several at a time, with the same bytes as on this machine."""

import functools
import importlib.metadata
import json
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import yaml

from tests.client.examples import EXAMPLES, NAMES, moved, write_sample_data
from tests.client.postgres import PASSWORD, shop_database, totals_are_right
from tests.support.cluster.namespace import SMALL_POOL

AT_ONCE = 4
DRIVER = ["pg8000", "scramp", "asn1crypto"]


@contextmanager
def serve_wheels(host, folder):
    """Pods may have no package index, so the driver, which is pure Python, is packed again from this environment."""
    folder.mkdir()
    for package in map(importlib.metadata.distribution, DRIVER):
        with zipfile.ZipFile(folder / f"{package.name}-{package.version}-py3-none-any.whl", "w") as wheel:
            for file in package.files:
                if file.suffix != ".pyc":
                    wheel.write(file.locate(), str(file))
    with ThreadingHTTPServer((host, 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"http://{host}:{server.server_port}/", "PIP_TRUSTED_HOST": host}
        server.shutdown()


def example(name, namespace, folder):
    manifest = yaml.safe_load(moved(name, namespace.bucket, folder).read_text())
    manifest["spec"] |= {"map": SMALL_POOL, "reduce": SMALL_POOL}
    return manifest


def prepare(namespace):
    """What examples/README.md has the reader set up."""
    namespace.kubectl("create", "configmap", "examples", f"--from-file={EXAMPLES}")
    secret = {"metadata": {"name": "kubereduce-minio"}, "stringData": namespace.bucket.store.env}
    namespace.create({"apiVersion": "v1", "kind": "Secret", **secret})


def run_and_compare(namespace, name, manifest):
    job = namespace.apply_manifest(manifest)
    job.wait()
    job.assert_same_as_local("--sequential", "--set", f"code.url={EXAMPLES / name}.py")
    return job


def test_every_example_gives_the_same_parts_as_a_local_run(namespace, tmp_path):
    prepare(namespace)
    data = write_sample_data(tmp_path / "data")
    for file in data.glob("*/*"):
        namespace.bucket.write(str(file.relative_to(data)), file.read_bytes())
    names = [name for name in NAMES if name != "database"]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        jobs = pool.map(lambda name: run_and_compare(namespace, name, example(name, namespace, tmp_path)), names)
        assert all(any(job.parts().values()) for job in jobs)


def test_the_database_example_installs_its_driver_and_writes_the_totals(cluster, namespace, tmp_path, monkeypatch):
    prepare(namespace)
    namespace.kubectl("create", "secret", "generic", "postgres", f"--from-literal=password={PASSWORD}")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    manifest = example("database", namespace, tmp_path)
    with shop_database(cluster.host) as (database, params), serve_wheels(cluster.host, tmp_path / "wheels") as pip:
        manifest["spec"]["params"] |= params
        [worker] = manifest["spec"]["podTemplate"]["spec"]["containers"]
        worker["env"] += [{"name": name, "value": value} for name, value in pip.items()]
        job = namespace.apply_manifest(manifest)
        job.wait()
        assert totals_are_right(database)
        job.assert_same_as_local("--set", f"code.url={EXAMPLES}/database.py")


def test_a_record_that_segfaults_is_skipped(namespace):
    namespace.bucket.write("in/words.txt", "a\nb\ncrash\nb\n")
    code = """
        import ctypes

        def mapper(offset, line):
            yield line, 1
            if line == "crash":
                ctypes.string_at(0)

        reducer = sum
    """
    job = namespace.apply(code, reducers=1, skipBadRecords={"max": 1})
    assert job.wait().counters["skipped_records"] == 1
    assert job.parts() == {"part-00000.tsv": b"a\t1\nb\t2\n"}
    [skipped] = [json.loads(data) for name, data in job.files().items() if name.startswith("_skipped/")]
    assert (skipped["offset"], skipped["record"]) == (4, "crash")
    job.assert_same_as_local()
