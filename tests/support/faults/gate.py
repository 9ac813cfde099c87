"""A server that a job calls in the middle of each attempt. It can hold the attempt there, or tell it to misbehave."""

import threading
from collections import defaultdict, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Visit(NamedTuple):
    job: str
    task: str
    attempt: str
    pod: str


class Hold:
    """Stops one attempt until it is released."""

    def __init__(self, task: str) -> None:
        self.task = task
        self.action = ""
        self.visit: Visit | None = None
        self.reached = threading.Event()
        self.released = threading.Event()

    def wait(self, timeout: float = 120) -> str:
        """Returns the name of the pod, once an attempt is held."""
        assert self.reached.wait(timeout), f"no attempt of {self.task} reached the gate"
        return self.visit.pod

    def release(self, action: str = "") -> None:
        """`action` names a function of the job file, which the attempt calls before it goes on."""
        self.action = action
        self.released.set()


class Gate(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host: str) -> None:
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.visits: list[Visit] = []
        self.waiting: dict[tuple[str, str], deque[Hold]] = defaultdict(deque)
        self._holds: list[Hold] = []

    def hold(self, task: str, job: str = "job") -> Hold:
        """Holds the next attempt of the task that no earlier call is waiting for."""
        hold = Hold(task)
        self._holds.append(hold)
        self.waiting[job, task].append(hold)
        return hold

    def tell(self, task: str, action: str, job: str = "job", times: int = 1) -> None:
        for _ in range(times):
            self.hold(task, job).release(action)

    def attempts(self, task: str, job: str = "job") -> list[Visit]:
        return [visit for visit in self.visits if (visit.job, visit.task) == (job, task)]

    def handle_error(self, request, client_address):
        """Held attempts get killed."""

    def __enter__(self) -> "Gate":
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for hold in self._holds:
            hold.release()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        visit = Visit(*self.path.strip("/").split("/"))
        self.server.visits.append(visit)
        action = ""
        if waiting := self.server.waiting[visit.job, visit.task]:
            hold = waiting.popleft()
            hold.visit = visit
            hold.reached.set()
            hold.released.wait()
            action = hold.action
        self.send_response(200)
        self.end_headers()
        self.wfile.write(action.encode())

    def log_message(self, *_):
        pass
