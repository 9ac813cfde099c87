import json
import textwrap
import uuid

from kubereduce_api import names
from tests.support.cluster.commands import get, kubectl
from tests.support.cluster.job import Job
from tests.support.cluster.release import RESTRICTED
from tests.support.s3 import S3

# Default pods ask for a whole CPU, so few would fit on a small machine.
SMALL_POOL = {"workers": 2, "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}}


class Namespace:
    """A fresh namespace under Pod Security `restricted`, with a fresh bucket and a Secret that opens it."""

    secret = "s3"

    def __init__(self, store: S3) -> None:
        self.bucket = store.new_bucket()
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": RESTRICTED}})
        self.create(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.secret}, "stringData": store.credentials}
        )
        self.kubectl("wait", "--for=create", "serviceaccount/default", "--timeout=60s")

    def __enter__(self) -> "Namespace":
        return self

    def __exit__(self, *_: object) -> None:
        kubectl("delete", "namespace", self.name, "--wait=false", "--ignore-not-found")

    def kubectl(self, *args: object, stdin: object = None, check: bool = True) -> str:
        return kubectl("-n", self.name, *args, stdin=stdin, check=check)

    def get(self, *args: object) -> dict:
        return get("-n", self.name, *args)

    def create(self, *objects: dict) -> None:
        self.kubectl("create", "-f", "-", stdin="\n".join(map(json.dumps, objects)))

    def manifest(self, code: str | dict, name: str = "job", **fields: object) -> dict:
        """A job that reads BUCKET/in/ and writes BUCKET/NAME-out/ in small pods.

        `code` is the job file's text, or `spec.code`. Each of `fields` is a field of `spec`. A dict is laid over
        the default, one level deep, and None removes it.
        """
        spec = {
            "code": {"inline": textwrap.dedent(code)} if isinstance(code, str) else code,
            "input": {"paths": [f"{self.bucket}/in/"]},
            "output": {"path": f"{self.bucket}/{name}-out/"},
            "storage": {"endpoint": self.bucket.store.endpoint, "secretName": self.secret},
            "map": SMALL_POOL,
            "reduce": SMALL_POOL,
        }
        for field, value in fields.items():
            spec[field] = spec.get(field, {}) | value if isinstance(value, dict) else value
        spec = {field: value for field, value in spec.items() if value is not None}
        return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": name}, "spec": spec}

    def apply(self, code: str | dict, name: str = "job", **fields: object) -> Job:
        """Applies what `manifest` returns for the same arguments."""
        return self.apply_manifest(self.manifest(code, name, **fields))

    def apply_manifest(self, manifest: dict) -> Job:
        self.kubectl("apply", "-f", "-", stdin=manifest)
        return Job(self, manifest)

    def dump(self) -> str:
        """What one wants to see after a failure."""
        views = [
            ("get", "mrj", "-o", "jsonpath-as-json={.items[*].status}"),
            ("get", "pods", "-o", "wide"),
            ("events",),
            ("logs", "-l", names.JOB_LABEL, "--prefix", "--tail=30", "--ignore-errors", "--pod-running-timeout=1s"),
        ]
        return "\n".join(self.kubectl(*view, check=False)[-12_000:] for view in views)
