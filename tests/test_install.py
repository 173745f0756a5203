"""The installed product works away from the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT, SHOP


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the files that git tracks, as they stand now."""
    copy = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-z", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", "-q", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Copy", cwd=copy)
    return copy


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_main_job_runs_when_installed(way, source, tmp_path):
    requirement = f"git+{source.as_uri()}"
    if way == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
        [requirement] = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    run(sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", site, requirement)

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = "import indexer.analysis.definition as d; print(d._FOLDER)"
    assert run(sys.executable, "-c", where, **away).strip() == str(site / "indexer" / "mappings")
    prdup = site / "bin" / "prdup"
    run(prdup, "index", "acme/shop", "--file", SHOP, **away)
    assert json.loads(run(prdup, "find", "acme/shop", "812", "--json", **away))["matches"][0]["number"] == 790
    assert "100.0%" in run(prdup, "eval", "acme/shop", SHOP.with_name("shop.pairs.csv"), **away)
