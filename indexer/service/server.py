"""Runs the service until it is stopped."""

import logging
import os
import socket
from collections.abc import Callable

import uvicorn

from indexer.errors import InputError
from indexer.index import Index
from indexer.service.app import create_app
from indexer.service.follower import Follower, LogWatcher
from indexer.sources.github.client import Client
from indexer.sources.github.host import Host


def serve(
    index: Index, host: str, port: int, *, sync_every: float, diffs: bool, say: Callable[[str], None]
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("prdup").setLevel(logging.INFO)
    github = Host.at()
    client = Client(github, github.find_token(), wait=LogWatcher().wait)
    follower = Follower(index, client, every=sync_every, diffs=diffs)
    secret = os.fsencode(os.environ.get("PRDUP_WEBHOOK_SECRET", "").strip())
    app = create_app(index, secret, follower.notice)
    # Bound first, so that a second start by mistake does not cancel the first one's link.
    with _listen(host, port) as listener:
        code = app.state.tokens.first_link()
        say(f"Serving at {_url(listener)}")
        if code:
            say(f"Sign in, once: {_url(listener)}/signin?code={code}")
        follower.start()
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,  # the gate keeps its own, without the query
            server_header=False,
            ws="none",
            timeout_keep_alive=75,  # longer than a proxy's, which must be the one to hang up
            timeout_graceful_shutdown=5,
        )
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, TypeError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from None
    # Connections inherit it. Without it, a reply's body waits 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"
