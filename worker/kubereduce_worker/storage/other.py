"""Any other fsspec driver, through the methods that they all have."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from kubereduce_api.reasons import Reason
from kubereduce_worker.errors import TaskError
from kubereduce_worker.storage.backend import Children, Entry, changed, failure, join, missing
from kubereduce_worker.storage.local import translate
from kubereduce_worker.storage.traffic import Traffic, Transient

T = TypeVar("T")

_EXTRAS = {"gs": "gcs", "gcs": "gcs", "abfs": "azure", "abfss": "azure", "az": "azure"}
_VERSION_FIELDS = ("generation", "etag", "ETag", "mtime", "last_modified", "created")


class FsspecBackend:
    def __init__(self, url: str, traffic: Traffic) -> None:
        self._traffic = traffic
        scheme = url.partition("://")[0]
        try:
            self._fs = fsspec.url_to_fs(url, use_listings_cache=False, skip_instance_cache=True)[0]
        except ImportError as error:
            advice = f"pip install 'kubereduce[{_EXTRAS[scheme]}]'" if scheme in _EXTRAS else str(error)
            raise failure(Reason.INVALID_JOB, f"the driver for {scheme}:// is not installed: {advice}") from None
        except Exception as error:
            raise failure(Reason.INVALID_JOB, f"cannot open {url}: {error}") from None

    def read(self, url: str, start: int, end: int | None, version: str | None) -> bytes:
        def request(path: str) -> bytes:
            size = self._fs.info(path)["size"]
            stop = size if end is None else min(end, size)
            data: bytes = self._fs.cat_file(path, start=start, end=stop) if start < stop else b""
            if len(data) == size:  # a plain web server may ignore the range
                data = data[start:stop]
            if version is not None and _entry(url, self._fs.info(path)).version != version:
                raise changed(url)
            if len(data) != max(0, stop - start):
                raise Transient(f"the store sent {len(data)} bytes in place of {stop - start}")
            return data

        return self._do("read", url, request)

    def write(self, url: str, data: bytes) -> None:
        self._do("write", url, lambda path: self._fs.pipe_file(self._make_room(path), data))

    def create(self, url: str, data: bytes) -> bool:
        def put(path: str) -> bool:
            try:
                self._fs.pipe_file(self._make_room(path), data, mode="create")
            except FileExistsError:
                return False
            return True

        request = partial(self._do_once, "create", url, put)
        return self._traffic.create(url, data, request, lambda: self.read(url, 0, None, None))

    def upload(self, path: Path, url: str) -> None:
        progress = fsspec.callbacks.Callback(hooks={"progress": lambda *_, **__: self._traffic.on_progress()})
        self._do("write", url, lambda target: self._fs.put_file(str(path), self._make_room(target), callback=progress))

    def copy(self, source: str, target: str) -> None:
        origin = self._fs._strip_protocol(source)
        try:
            self._do("write", target, lambda path: self._fs.cp_file(origin, self._make_room(path)))
        except FileNotFoundError:
            raise missing(source) from None

    def stat(self, url: str) -> Entry | None:
        try:
            info = self._do("read", url, self._fs.info)
        except FileNotFoundError:
            return None
        return _entry(url, info) if info["type"] == "file" else None

    def walk(self, url: str) -> list[Entry]:
        found = self._list(url, lambda path: list(self._fs.find(path, detail=True).values()))
        return found.files

    def children(self, url: str, prefix: str) -> Children:
        return self._list(url, lambda path: self._fs.ls(path, detail=True), prefix)

    def delete(self, urls: Sequence[str]) -> None:
        for url in urls:
            with suppress(FileNotFoundError):
                self._do("delete", url, self._fs.rm_file)

    def delete_tree(self, url: str) -> None:
        self.delete([entry.url for entry in self.walk(url)])

    def _list(self, url: str, request: Callable[[str], list[dict[str, Any]]], prefix: str = "") -> Children:
        found = Children([], [])
        folder = join(self._fs._strip_protocol(url), "")
        with suppress(FileNotFoundError):
            for info in self._do("list", url, request):
                name = info["name"].removeprefix(folder)
                if not (name and info["name"].startswith(folder + prefix)):
                    continue
                if info["type"] == "directory":
                    found.folders.append(join(url, name.rstrip("/")))
                elif not name.endswith("/"):
                    found.files.append(_entry(join(url, name), info))
        return found

    def _make_room(self, path: str) -> str:
        """Makes the folders above `path`, except in object stores, where that would make a bucket."""
        if not self._fs.async_impl:
            self._fs.makedirs(self._fs._parent(path), exist_ok=True)
        return path

    def _do(self, action: str, url: str, operation: Callable[[str], T]) -> T:
        return self._traffic.persist(action, url, partial(self._do_once, action, url, operation))

    def _do_once(self, action: str, url: str, operation: Callable[[str], T]) -> T:
        try:
            return operation(self._fs._strip_protocol(url))
        except (TaskError, Transient):
            raise
        except Exception as error:
            raise _translate(error, action, url) from None


def _translate(error: Exception, action: str, url: str) -> Exception:
    status = next((getattr(error, name) for name in ("status", "status_code", "code") if hasattr(error, name)), None)
    if status in (401, 403) or str(error).startswith("Forbidden"):
        return failure(Reason.STORAGE_DENIED, f"cannot {action} {url}: {error}")
    if isinstance(error, OSError):
        return translate(error, action, url)
    if isinstance(error, NotImplementedError | ValueError | TypeError):
        return failure(Reason.INVALID_JOB, f"cannot {action} {url}: {error!r}")
    return Transient(repr(error))


def _entry(url: str, info: dict[str, Any]) -> Entry:
    if info["size"] is None:
        raise failure(Reason.BAD_INPUT, f"the server does not give the size of {url}: copy the file to a bucket")
    stamp = next((info[field] for field in _VERSION_FIELDS if info.get(field)), "")
    if isinstance(stamp, datetime):  # some drivers give a time in one form when listing, and in another when asked
        stamp = stamp.timestamp()
    return Entry(url, info["size"], f"{stamp}-{info['size']}")
