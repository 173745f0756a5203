"""A real search server for the tests.

It is the one that PRDUP_TEST_STORE names. Failing that, OpenSearch starts from the conda prefix in
PRDUP_OPENSEARCH, or from one that micromamba installs on first use.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs
import pytest
from filelock import FileLock

from indexer.errors import StoreError
from indexer.stores.elastic.connection import read_settings
from indexer.stores.elastic.transport import connect

OPENSEARCH = "3.5.0"
# OpenSearch refuses to run as root, and the account that stands in cannot read root's home.
AS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
NOBODY = 65534
CACHE = Path("/var/cache/prdup") if AS_ROOT else platformdirs.user_cache_path("prdup")


class Node:
    """One OpenSearch process on loopback, with its files in a temporary folder."""

    def __init__(self, prefix, settings, java):
        self.url = f"http://127.0.0.1:{settings['http.port']}"
        self._folder = tempfile.TemporaryDirectory(prefix="prdup-node-")
        self._home = Path(self._folder.name)
        self._prefix, self._java, self._process = prefix, java, None
        self._lay_out(settings)

    def start(self):
        if self._process and self._process.poll() is None:
            return
        environment = os.environ | {
            "OPENSEARCH_HOME": str(self._home),
            "OPENSEARCH_PATH_CONF": str(self._home / "config"),
            "OPENSEARCH_TMPDIR": str(self._home / "tmp"),
            "OPENSEARCH_JAVA_HOME": str(self._prefix / "lib" / "jvm"),
            "OPENSEARCH_JAVA_OPTS": self._java,
        }
        account = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if AS_ROOT else {}
        with (self._home / "console.log").open("ab") as log:
            self._process = subprocess.Popen(
                [self._prefix / "libexec" / "opensearch" / "bin" / "opensearch"],
                env=environment,
                cwd=self._home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **account,
            )

    def wait(self, **health):
        """Until the cluster is healthy in the given way."""
        deadline = time.monotonic() + 240
        with closing(client_for(self.url)) as client:
            while self._process.poll() is None and time.monotonic() < deadline:
                try:
                    return client.cluster.health(timeout="2s", **health)
                except StoreError:
                    time.sleep(0.5)
        log = (self._home / "console.log").read_text(errors="replace")
        pytest.fail(f"OpenSearch did not become ready:\n{log[-3000:]}")

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def close(self):
        self.kill()
        self._folder.cleanup()

    def _lay_out(self, settings):
        package = self._prefix / "libexec" / "opensearch"
        for folder in ("config", "data", "logs", "plugins", "tmp"):
            (self._home / folder).mkdir()
        for file in (package / "config").iterdir():
            if file.is_file():
                # The server reads these with the package as its working directory, which it cannot write to.
                text = file.read_text().replace("=logs/", f"={self._home}/logs/")
                (self._home / "config" / file.name).write_text(text.replace("gc:logs/", f"gc:{self._home}/"))
        settings = settings | {
            "network.host": "127.0.0.1",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        lines = [f"{name}: {value}\n" for name, value in settings.items()]
        (self._home / "config" / "opensearch.yml").write_text("".join(lines))
        if AS_ROOT:
            for path in (self._home, *self._home.rglob("*")):
                os.chown(path, NOBODY, NOBODY)
        for part in ("agent", "bin", "lib", "modules"):
            (self._home / part).symlink_to(package / part)


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


@contextmanager
def cluster(prefix, size, java="-Xms1g -Xmx1g", settings=()):
    ports, names = free_ports(2 * size), [f"node-{i}" for i in range(size)]
    shared = {
        "cluster.name": f"prdup-{os.urandom(4).hex()}",
        "discovery.seed_hosts": [f"127.0.0.1:{port}" for port in ports[size:]],
        "cluster.initial_cluster_manager_nodes": names,
        **dict(settings),
    }
    with ExitStack() as stack:
        nodes = []
        for name, http, transport in zip(names, ports[:size], ports[size:], strict=True):
            own = {"node.name": name, "http.port": http, "transport.port": transport}
            nodes.append(stack.enter_context(closing(Node(prefix, shared | own, java))))
            nodes[-1].start()
        for node in nodes:
            node.wait(wait_for_nodes=str(size), wait_for_status="green")
        yield nodes


def client_for(url):
    return connect(read_settings(url))


@contextmanager
def fresh_store(server):
    """The URL of a store that does not exist yet. Its indexes are deleted afterwards."""
    name = f"test-{os.urandom(6).hex()}"
    with closing(client_for(server)) as client:
        try:
            yield ",".join(urlsplit(node)._replace(path=name).geturl() for node in server.split(","))
        finally:
            if made := list(client.indices.get_alias(index=f"{name}*").body):
                client.indices.delete(index=made)


def conda_prefix(name, version):
    """Return the prefix that PRDUP_NAME gives for a program, or else one that micromamba installs once."""
    variable = f"PRDUP_{name.upper()}"
    if os.environ.get(variable):
        return Path(os.environ[variable]).resolve()
    if not shutil.which("micromamba"):
        pytest.skip(f"cannot run {name}: set {variable}, or put micromamba on the PATH")
    prefix = CACHE / f"{name}-{version}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not (prefix / "installed").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            command = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
            done = subprocess.run([*command, f"{name}={version}"], capture_output=True, text=True)
            if done.returncode:
                pytest.skip(f"micromamba could not install {name}: {done.stderr[-300:]}")
            (prefix / "installed").touch()
    return prefix


@pytest.fixture(scope="session")
def opensearch():
    return conda_prefix("opensearch", OPENSEARCH)


@pytest.fixture(scope="session")
def search_server(request):
    if os.environ.get("PRDUP_TEST_STORE"):
        yield os.environ["PRDUP_TEST_STORE"]
    else:
        with cluster(request.getfixturevalue("opensearch"), 1) as [node]:
            yield node.url


@pytest.fixture
def elastic_url(search_server):
    with fresh_store(search_server) as url:
        yield url
