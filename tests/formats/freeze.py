"""Writes a team's store with the prdup on the path, and saves it here under that version's format.

    python tests/formats/freeze.py FORMAT CLUSTER_URL

Run it once for each new format. A file that is saved here never changes.
"""

import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.elastic_proxy import proxy_for
from tests.support.github_standin import TOKEN, GitHub
from tests.support.search_server import fresh_store
from tests.support.service_harness import Comments, Service, delivery, eventually, open_rounding_fix


def write_team_store(store, folder):
    """Use every kind of thing that a store keeps, and return what a test needs to use it again."""

    def prdup(*arguments, records=()):
        command = [sys.executable, "-m", "indexer", "--store", store, *map(str, arguments)]
        lines = "\n".join(map(json.dumps, records))
        return subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True).stdout

    with GitHub() as hub:
        os.environ.update(GITHUB_API_URL=hub.api_url, GITHUB_TOKEN=TOKEN, XDG_CACHE_HOME=str(folder))
        comments, shop, hooked = Comments(hub), hub.repo("acme/shop"), hub.repo("hooked/app")
        shop.put(1, "Add coupons", body="A code at the checkout.", files=["coupon.rb"])
        prdup("index", "acme/shop", "--no-diffs")
        for number in (2, 3):
            open_rounding_fix(shop, number)
            prdup("find", "acme/shop", number)
        prdup("comment", "acme/shop", "--post", "--no-diffs", "--since", "2020-01-01")
        prdup("comment", "acme/shop", "--enable")
        prdup("mark", "acme/shop", 1, 2, "--distinct")

        for number in (1, 2):
            hub.repo("acme/old").put(number, f"Speed up the 合计 {number}")
        prdup("index", "acme/old", "--no-diffs")
        prdup("mark", "acme/old", 1, 2, "--duplicate")
        url = "https://git.example.com/files/app/pull/5"
        prdup("index", "files/app", "--file", "-", records=[{"number": 5, "title": "Linked", "url": url}])
        for name in ("plain/app", "hooked/app"):
            prdup("index", name, "--file", "-", records=[{"number": 1, "title": "Unlinked"}])

        service = Service(store, folder / "log", "--sync-every", 0).start()
        scopes = {
            "shop": ["--repo", "acme/shop", "--write"],
            "follower": ["--repo", "acme/old"],
            "owners": ["--owner", "acme", "--owner", "files"],
            "later": ["--repo", "acme/later", "--write"],
        }
        tokens = {name: prdup("token", "create", name, *given).strip() for name, given in scopes.items()}
        [session] = service.sign_in(tokens["shop"]).values()
        hooked.put(2, "Delivered")
        service.deliver(delivery(hooked, 2))
        eventually(lambda: "indexed #2" in service.log)
        service.kill()
        hub.rename("acme/old", "acme/new")
        prdup("index", "acme/old", "--no-diffs")

        statuses = [json.loads(line) for line in prdup("status", "--json").splitlines()]
        return {
            "host": hub.site.removeprefix("http://"),
            "tokens": tokens,
            "session": session,
            "link": re.search(r"code=(\S+)", service.log)[1],
            "comments": comments.texts(),
            "statuses": statuses,
            "exports": {status["repo"]: prdup("export", status["repo"]) for status in statuses},
            "github": {name: [repo.id, *repo.pulls.values()] for name, repo in hub.repos.items()},
        }


def embedded(folder):
    facts = write_team_store(str(folder / "store"), folder)
    with closing(sqlite3.connect(folder / "store" / "prdup.sqlite3")) as connection:
        [[version]] = connection.execute("PRAGMA user_version")
        pragmas = ["PRAGMA journal_mode = WAL;", f"PRAGMA user_version = {version};"]
        return facts, [*pragmas, *connection.iterdump()]


def elastic(folder, server):
    with fresh_store(server) as url, proxy_for(url) as proxy:
        facts, name = write_team_store(proxy.url, folder), url.rpartition("/")[2]
        writes = [
            r for r in proxy.requests if r.method != "GET" and not re.search("/_m?(search|get)", r.path)
        ]
        texts = [(r.method, r.path, r.body.decode()) for r in writes]
        return facts, [[part.replace(name, "<NAME>") for part in request] for request in texts]


if __name__ == "__main__":
    version, server = sys.argv[1:]
    for kind, write in {"embedded": embedded, "elastic": lambda folder: elastic(folder, server)}.items():
        with tempfile.TemporaryDirectory() as scratch:
            facts, steps = write(Path(scratch))
        with (Path(__file__).parent / f"{kind}-{version}-team.jsonl").open("x", encoding="utf-8") as file:
            file.writelines(json.dumps(line) + "\n" for line in [facts, *steps])
