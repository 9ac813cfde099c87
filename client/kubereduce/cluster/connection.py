"""Requests to the API server, as plain JSON, with failures worded for the user."""

import copy
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from kubernetes import client, config
from urllib3.exceptions import HTTPError

from kubereduce.errors import ClusterError

Resource = dict[str, Any]

_POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CONNECT_SECONDS = 10
_READ_SECONDS = 60


class Cluster:
    """Finds its settings as kubectl does: the arguments, KUBECONFIG, ~/.kube/config, then the pod's own account."""

    def __init__(self, namespace: str | None = None, context: str | None = None, kubeconfig: str | None = None) -> None:
        self.configuration = client.Configuration()
        self.configuration.retries = 0
        try:
            default_namespace = self._load(context, kubeconfig)
        except (config.ConfigException, yaml.YAMLError, OSError) as error:
            raise ClusterError(
                f"no cluster is configured ({error}): check `kubectl config get-contexts`, "
                "or use `kubereduce run` to run on this machine"
            ) from None
        self.namespace = namespace or default_namespace
        self.flags = [
            word
            for flag, value in (("-n", namespace), ("--context", context), ("--kubeconfig", kubeconfig))
            if value
            for word in (flag, value)
        ]
        """What another command needs in order to reach the same namespace."""
        self._api = client.ApiClient(self.configuration)

    def _load(self, context: str | None, kubeconfig: str | None) -> str:
        files = kubeconfig or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
        has_file = any(os.path.exists(file) for file in files.split(os.pathsep))
        if not has_file and not kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(self.configuration)
            return _POD_NAMESPACE_FILE.read_text().strip()
        loader = config.kube_config._get_kube_config_loader(files, persist_config=True, active_context=context)
        loader.load_and_set(self.configuration)
        return str(loader.current_context["context"].get("namespace") or "default")

    def in_namespace(self, namespace: str) -> "Cluster":
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def path(self, api: str, *names: str) -> str:
        """The path of something in this namespace."""
        return "/".join([api, "namespaces", *(quote(name, safe="") for name in (self.namespace, *names))])

    def get(self, path: str, **query: str) -> Resource:
        with self._request("GET", path, query) as response:
            return dict(json.load(response))

    def post(self, path: str, body: Resource, **query: str) -> Resource:
        with self._request("POST", path, query, body) as response:
            return dict(json.load(response))

    def lines(self, path: str, **query: str) -> Iterator[str]:
        """Each line of a watch or a log, as it arrives."""
        with self._request("GET", path, query, patience=None if "follow" in query else _READ_SECONDS) as response:
            for line in response:
                yield line.decode(errors="replace").removesuffix("\n")

    @contextmanager
    def _request(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        body: Resource | None = None,
        patience: int | None = _READ_SECONDS,
    ) -> Iterator[Any]:
        request = self._api.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Content-Type": "application/json"},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            with self._api.call_api(*request, _request_timeout=(_CONNECT_SECONDS, patience)).response as response:
                if response.status >= 400:
                    raise ClusterError(_refusal(response.status, response.data), response.status)
                yield response
        except (HTTPError, client.ApiException) as error:
            cause = getattr(error, "reason", error)
            raise ClusterError(f"cannot reach the cluster at {self.configuration.host}: {cause}") from None


def _refusal(status: int, body: bytes) -> str:
    if status == 401:
        return "the cluster did not accept your credentials: log in again, or choose another --context"
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError):
        if status == 404:
            return "this cluster has no MapReduceJob resource: install the kubereduce Helm chart"
        return f"the cluster answered {status}: {body[:200].decode(errors='replace')}"
