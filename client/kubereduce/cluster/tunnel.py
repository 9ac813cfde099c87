"""Forwards a local port to the status page, which listens on loopback in the leading operator pod."""

import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress

from kubernetes import client, stream

from kubereduce.cluster.connection import Cluster
from kubereduce.errors import ClusterError

_LEASES = "/apis/coordination.k8s.io/v1"
_OPERATOR = "app.kubernetes.io/name=kubereduce"
_PAGE_PORT = 8090
_CHUNK_BYTES = 65536


def find_operator(cluster: Cluster) -> str:
    """The operator's namespace: the user's own if that has one, and otherwise the only one in the cluster."""
    for path in (cluster.path(_LEASES, "leases"), f"{_LEASES}/leases"):
        try:
            leases = cluster.get(path, labelSelector=_OPERATOR)["items"]
        except ClusterError as error:
            if error.http_status != 403:
                raise
            continue
        namespaces = sorted({str(lease["metadata"]["namespace"]) for lease in leases})
        if len(namespaces) > 1:
            raise ClusterError(f"operators run in {', '.join(namespaces)}: choose one with --operator-namespace")
        if namespaces:
            return namespaces[0]
    raise ClusterError("no operator was found in the namespaces that you may read: give --operator-namespace")


class Tunnel(socketserver.ThreadingTCPServer):
    """Asks for the leader on every connection, so that the page follows a failover."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, operator: Cluster, port: int, notify: Callable[[str], None]) -> None:
        self._operator = operator
        self._notify = notify
        self._connect().close()
        super().__init__(("127.0.0.1", port), socketserver.BaseRequestHandler)

    def finish_request(self, request: socket.socket, client_address: object) -> None:  # type: ignore[override]
        try:
            pod = self._connect()
        except ClusterError as error:
            self._notify(str(error))
            return
        threading.Thread(target=_copy, args=(request, pod), daemon=True).start()
        _copy(pod, request)
        pod.close()

    def _connect(self) -> socket.socket:
        namespace = self._operator.namespace
        leases = self._operator.get(self._operator.path(_LEASES, "leases"), labelSelector=_OPERATOR)["items"]
        leader = next(filter(None, (lease["spec"].get("holderIdentity") for lease in leases)), None)
        if not leader:
            raise ClusterError(f"no operator is running in {namespace}: see `kubectl get pods -n {namespace}`")
        # A client of its own, because `portforward` swaps the client's transport while it connects.
        connect = client.CoreV1Api(
            client.ApiClient(self._operator.configuration)
        ).connect_get_namespaced_pod_portforward
        try:
            forward = stream.portforward(connect, leader, namespace, ports=str(_PAGE_PORT))
        except client.ApiException as error:
            cause = str(error.reason).partition(" -+-+- ")[0]
            raise ClusterError(
                f"cannot forward a port to {namespace}/{leader} ({cause}): "
                "the pod must be running, and you need `get` and `create` on pods/portforward there"
            ) from None
        return forward.socket(_PAGE_PORT)  # type: ignore[no-any-return]


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(_CHUNK_BYTES):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
