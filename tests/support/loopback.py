"""What the stand-ins for forges share: an HTTP server on loopback, a clock, faults, and git."""

import json
import os
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.message import Message
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def variables(self) -> dict[str, Any]:
        return self.json["variables"] if self.path == "/api/graphql" else {}


@dataclass
class Response:
    status: int = 200
    body: Any = b""  # bytes go as they are, and anything else as JSON
    headers: dict[str, str] = field(default_factory=dict)
    cut: bool = False  # hang up halfway through


# Given a request and the way to answer it properly, a fault gives the response.
Fault = Callable[[Request, Callable[[], Response]], Response]


class StandIn:
    """A subclass answers in `_api` and `_git`."""

    def __init__(self) -> None:
        self.now = datetime(2030, 1, 1, tzinfo=UTC)  # its own clock, which only changes move
        self.requests: list[Request] = []
        self.faults: list[Fault | None] = []  # one for each coming API request
        self.always: Fault | None = None  # when those have run out
        self._lock = threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.site = self
        self.site = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def tick(self, seconds: float = 60) -> str:
        self.now += timedelta(seconds=seconds)
        return f"{self.now:%Y-%m-%dT%H:%M:%SZ}"

    def serve(self, request: Request) -> Response:
        with self._lock:
            self.requests.append(request)
            if not request.path.startswith("/api/"):
                return self._git(request)
            fault = self.faults.pop(0) if self.faults else self.always
            return fault(request, lambda: self._api(request)) if fault else self._api(request)


def serve_git(directory: Path, rest: str, request: Request) -> Response:
    variables = {
        "PATH": os.environ["PATH"],
        "GIT_PROJECT_ROOT": str(directory),
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        "PATH_INFO": f"/{rest}",
        "QUERY_STRING": urlencode(request.query),
        "REQUEST_METHOD": request.method,
        "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
    }
    done = subprocess.run(["git", "http-backend"], input=request.body, env=variables, capture_output=True)
    head, _, body = done.stdout.partition(b"\r\n\r\n")
    return Response(200, body, dict(line.split(": ", 1) for line in head.decode().split("\r\n")))


class _Server(ThreadingHTTPServer):
    site: StandIn
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # the client was killed
            self.close_connection = True

    def _serve(self) -> None:
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = self.server.site.serve(
            Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        )
        raw = isinstance(response.body, bytes)
        body = response.body if raw else json.dumps(response.body).encode()
        headers = {
            "Date": format_datetime(self.server.site.now, usegmt=True),
            "Content-Length": str(len(body)),
        }
        headers |= {} if raw else {"Content-Type": "application/json; charset=utf-8"}
        self.send_response_only(response.status)
        for name, value in (headers | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if response.cut else body)
        self.close_connection = self.close_connection or response.cut

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = _serve
