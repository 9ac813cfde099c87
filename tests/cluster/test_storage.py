"""Storage other than a plain bucket with keys in a Secret. The templates are those of docs/storage.md."""

import base64
import hashlib
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from tests.support.cluster import kubectl
from tests.support.s3 import Minio

CODE = """
def mapper(offset, line):
    for word in line.split():
        yield word, 1

reducer = sum
"""
TEXT = "b a b\n"
COUNTS = {"part-00000.tsv": b"a\t1\nb\t2\n"}
AUDIENCE = "sts.example.org"


def template(volume, mount, env=(), **spec):
    worker = {
        "name": "worker",
        "env": [{"name": name, "value": value} for name, value in dict(env).items()],
        "volumeMounts": [{"name": "extra", "mountPath": mount}],
    }
    return {"spec": {"containers": [worker], "volumes": [{"name": "extra", **volume}], **spec}}


def resource(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


@pytest.fixture
def disk(namespace, release, tmp_path):
    """A claim named `data` on a folder of one node. Gives a shell in which that folder is /data."""
    name, folder = namespace.name, {"path": str(tmp_path), "type": "DirectoryOrCreate"}
    keeper = {
        "name": "keeper",
        "image": release.image,
        "command": ["sleep", "600"],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    pod = {
        "containers": [keeper],
        "volumes": [{"name": "data", "hostPath": folder}],
        "terminationGracePeriodSeconds": 0,
    }
    kubectl("-n", "default", "create", "-f", "-", stdin=resource("Pod", name, spec=pod))
    try:
        kubectl("-n", "default", "wait", "--for=condition=Ready", "--timeout=60s", f"pod/{name}")
        node = kubectl("-n", "default", "get", "pod", name, "-o", "jsonpath={.spec.nodeName}")
        on_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
        shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        size = {"storage": "1Gi"}
        volume = {"capacity": size, "hostPath": folder, "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}}}
        claim = {"volumeName": name, "resources": {"requests": size}}
        namespace.create(
            resource("PersistentVolume", name, spec=shared | volume),
            resource("PersistentVolumeClaim", "data", spec=shared | claim),
        )
        yield lambda script: kubectl("-n", "default", "exec", name, "--", "sh", "-ec", script)
    finally:
        kubectl("-n", "default", "delete", "--wait=false", "--ignore-not-found", f"pod/{name}", f"pv/{name}")


def test_a_mounted_volume_takes_the_place_of_a_bucket(namespace, disk):
    disk(f"chmod 777 /data; mkdir /data/in; printf '{TEXT}' >/data/in/a.txt")
    job = namespace.apply(
        CODE,
        input={"paths": ["/data/in/"]},
        output={"path": "/data/out/"},
        storage=None,
        podTemplate=template({"persistentVolumeClaim": {"claimName": "data"}}, "/data"),
    )
    job.wait()
    assert sorted(disk("ls -A /data/out").split()) == ["_SUCCESS", "part-00000.tsv"]
    assert disk("cat /data/out/part-00000.tsv").encode() == COUNTS["part-00000.tsv"]


def test_a_store_with_a_private_ca_works_once_the_ca_is_given(cluster, tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert(cluster.host)
    (tmp_path / "certs").mkdir()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "certs/public.crt")
    certificate.private_key_pem.write_to_path(tmp_path / "certs/private.key")

    with Minio(tmp_path, cluster.host, tmp_path / "ca.crt") as store, cluster.new_namespace(store) as namespace:
        namespace.bucket.write("in/a.txt", TEXT)
        namespace.kubectl("create", "configmap", "ca", "--from-file", tmp_path / "ca.crt")
        with_ca = template({"configMap": {"name": "ca"}}, "/etc/ca", {"AWS_CA_BUNDLE": "/etc/ca/ca.crt"})
        trusting, doubting = namespace.apply(CODE, podTemplate=with_ca), namespace.apply(CODE, "doubting")

        trusting.wait()
        assert trusting.parts() == COUNTS
        assert "AWS_CA_BUNDLE" in doubting.wait("Failed").message


@pytest.fixture
def federated_store(cluster, tmp_path):
    """A MinIO that trades the cluster's service account tokens for keys, as AWS STS does."""
    site = tmp_path / "issuer"
    site.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        discovery = json.loads(kubectl("get", "--raw", "/.well-known/openid-configuration"))
        (site / "discovery").write_text(json.dumps(discovery | {"jwks_uri": f"{url}/keys"}))
        (site / "keys").write_text(kubectl("get", "--raw", "/openid/v1/jwks"))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"CONFIG_URL": f"{url}/discovery", "CLIENT_ID": AUDIENCE, "ROLE_POLICY": "readwrite"}
        try:
            with Minio(tmp_path, cluster.host, **{f"MINIO_IDENTITY_OPENID_{k}": v for k, v in settings.items()}) as s3:
                yield s3
        finally:
            server.shutdown()


def test_a_service_accounts_identity_takes_the_place_of_a_secret(cluster, release, federated_store):
    role = base64.urlsafe_b64encode(hashlib.sha1(AUDIENCE.encode()).digest()).decode().rstrip("=")

    def apply(name, audience):
        """With what a cloud's identity webhook would add to the pod."""
        env = {
            "AWS_ROLE_ARN": f"arn:minio:iam:::role/{role}",
            "AWS_WEB_IDENTITY_TOKEN_FILE": "/var/run/identity/token",
            "AWS_ENDPOINT_URL_STS": federated_store.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        token = {"projected": {"sources": [{"serviceAccountToken": {"audience": audience, "path": "token"}}]}}
        pod = template(token, "/var/run/identity", env, serviceAccountName=release.service_account)
        return namespace.apply(CODE, name, storage={"secretName": None}, podTemplate=pod)

    with cluster.new_namespace(federated_store) as namespace:
        namespace.kubectl("delete", "secret", namespace.secret)
        namespace.kubectl("create", "serviceaccount", release.service_account)
        namespace.bucket.write("in/a.txt", TEXT)
        accepted, refused = apply("accepted", AUDIENCE), apply("refused", "someone-else")

        accepted.wait()
        assert accepted.parts() == COUNTS
        assert refused.wait("Failed").condition("Failed").reason == "StorageDenied"


def test_an_output_on_the_pods_own_disk_is_refused(namespace):
    namespace.bucket.write("in/a.txt", TEXT)
    job = namespace.apply("def mapper(key, line): yield key, line", output={"path": "/tmp/out"}, reducers=0)
    assert "output.path is on the pod's own disk" in job.wait("Failed").failures[-1].message
