"""What the package shows, what it loads at start-up, and what its front ends may touch."""

import ast
import inspect
import re
import subprocess
import sys
from collections import Counter

import pytest

import indexer
from tests.conftest import ROOT, SHOP

PACKAGE = ROOT / "indexer"
TO_PARSE = {"click", "indexer", "lazy_loader", "msgspec", "platformdirs", "typing_extensions"}
TO_SEARCH = {*TO_PARSE, "numpy", "stop_words", "xxhash", "zstandard"}


def loaded_by(code):
    """The packages beyond the standard library that running some code imports."""
    script = (
        "import atexit, sys; before = set(sys.modules)\n"
        "new = lambda: filter(sys.modules.get, set(sys.modules) - before)\n"
        f"atexit.register(lambda: print(*new(), file=sys.stderr))\n{code}"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    packages = {name.partition(".")[0] for name in done.stderr.split()}
    assert "asyncio" not in packages
    return {name for name in packages - sys.stdlib_module_names if not name.startswith("_")}


def test_importing_the_package_loads_only_its_loader():
    assert loaded_by("import indexer") == {"indexer", "lazy_loader"}


@pytest.mark.parametrize(("words", "allowed"), [("--help", TO_PARSE), ("find acme/shop 812", TO_SEARCH)])
def test_a_command_loads_only_what_is_listed(prdup, words, allowed):
    prdup("index", "acme/shop", "--file", SHOP)
    loaded = loaded_by(f"import indexer.cli; sys.argv[1:] = {words.split()}; indexer.cli.main()")
    assert "click" in loaded and loaded <= allowed


def test_every_public_name_loads_and_each_argument_is_documented():
    public = {name: getattr(indexer, name) for name in indexer.__all__}
    methods = [member for name, member in vars(indexer.Index).items() if callable(member) and name[0] != "_"]
    classes = [public[name] for name in ("Index", "RemoteIndex", "ElasticStore")]
    for documented in (*methods, *classes, *filter(inspect.isfunction, public.values()), indexer.sync.sync):
        for argument in inspect.signature(documented).parameters.keys() - {"self"}:
            assert f"{argument}: " in documented.__doc__, (documented, argument)


def test_front_ends_do_not_reach_through_to_the_store():
    """The import contract in pyproject.toml cannot see attributes."""
    for folder in ("cli", "server", "bot"):
        for file in (PACKAGE / folder).rglob("*.py"):
            assert not re.search(r"\._?store\b", file.read_text("utf-8")), file


def test_only_sibling_back_ends_share_a_module_name():
    names = Counter(file.stem for file in PACKAGE.rglob("[!_]*.py"))
    assert {name for name, count in names.items() if count > 1} <= {
        "store",
        "writing",
        "host",
        "adapter",
        "listing",
        "replies",
        "deliveries",
    }


def test_no_code_outside_forges_names_a_forge():
    """Prose may, such as a docstring or a line of help. So may a stored key and a released name."""
    naming = set()
    inside = {*(PACKAGE / "forges").rglob("*.py"), PACKAGE / "refs.py"}  # the one parser of every citation
    for file in set(PACKAGE.rglob("*.py")) - inside:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            words = (getattr(node, name, None) for name in ("value", "id", "attr", "name", "module"))
            code = (word for word in words if isinstance(word, str) and " " not in word)
            naming |= {
                word for word in code if re.search("github|gitlab|gitea|refs/pull|merge.req", word, re.I)
            }
    assert naming == {"github", "on_github", "gitlab-generated"}
