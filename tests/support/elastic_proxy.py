"""A loopback proxy in front of the real server. It adds what that lacks: passwords, TLS and faults."""

import json
import subprocess
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.search_server import client_for


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def is_bulk(self):
        """Whether it writes to the index of pull requests."""
        return "/_bulk" in self.path and "metadata" not in self.path

    def lines(self):
        return [json.loads(line) for line in self.body.splitlines()]


class Proxy(ThreadingHTTPServer):
    """`answer(request)` gives (status, body), or None to hang up. By default it is `forward`."""

    def __init__(self, client, index, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/{index}"
        self.requests = []
        self.answer = self.forward
        self._client = client

    def forward(self, request):
        headers = {
            name: request.headers[name] for name in ("accept", "content-type") if name in request.headers
        }
        node = self._client.transport.node_pool.get()
        reply = node.perform_request(
            request.method, request.path, request.body, {**self._client._headers, **headers}
        )
        return reply.meta.status, json.loads(reply.body)

    def handle_error(self, *_):
        """Clients here are meant to hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        self.server.requests.append(request)
        if (reply := self.server.answer(request)) is None:
            self.close_connection = True
            return
        status, content = reply
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("content-type", "text/html" if isinstance(content, str) else "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def proxy_for(url, tls=None):
    index = urlsplit(url.split(",")[0]).path.strip("/")
    with closing(client_for(url)) as client, Proxy(client, index, tls) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def error(kind, reason=""):
    return {"error": {"type": kind, "reason": reason}}


def refusing_items(proxy, refuse):
    """`refuse(document_id)` gives (status, type) for an item of a bulk that must not reach the server."""

    def answer(request):
        if not request.is_bulk or b'{"delete"' in request.body:
            return proxy.forward(request)
        lines = request.body.splitlines(keepends=True)
        ids = [next(iter(json.loads(line).values()))["_id"] for line in lines[::2]]
        verdicts = [refuse(one) for one in ids]
        request.body = b"".join(b"".join(lines[2 * i : 2 * i + 2]) for i, v in enumerate(verdicts) if not v)
        taken = iter(proxy.forward(request)[1]["items"] if request.body else ())
        items = [
            {"index": {"_id": one, "status": verdict[0], **error(verdict[1])}} if verdict else next(taken)
            for one, verdict in zip(ids, verdicts, strict=True)
        ]
        return 200, {"items": items}

    return answer


def self_signed(folder):
    """A certificate for 127.0.0.1, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *options.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    return certificate, key
